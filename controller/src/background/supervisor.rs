//! Runs tasks that are meant to last, and notices when one does not.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use tokio::task::{Id, JoinSet};

/// Dropping it stops its tasks.
#[derive(Default)]
pub struct Supervisor {
    tasks: JoinSet<Result<()>>,
    names: HashMap<Id, &'static str>,
}

impl Supervisor {
    /// `name` says what the task does, as in "serve the network".
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = Result<()>> + Send + 'static) {
        self.names.insert(self.tasks.spawn(task).id(), name);
    }

    /// Waits for the first task that fails, panics or merely returns.
    pub async fn failure(&mut self) -> anyhow::Error {
        let (id, cause) = match self.tasks.join_next_with_id().await {
            None => return std::future::pending().await,
            Some(Ok((id, outcome))) => (id, outcome.err().unwrap_or_else(|| anyhow!("the task has ended"))),
            Some(Err(panic)) => (panic.id(), panic.into()),
        };
        cause.context(self.names.get(&id).copied().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_ends_in_any_way_is_a_failure_under_its_name() {
        let mut supervisor = Supervisor::default();
        supervisor.spawn("last", std::future::pending());
        supervisor.spawn("return", async { Ok(()) });
        assert_eq!(format!("{:#}", supervisor.failure().await), "return: the task has ended");
        supervisor.spawn("fail", async { Err(anyhow!("no")) });
        assert_eq!(format!("{:#}", supervisor.failure().await), "fail: no");
        supervisor.spawn("panic", async { panic!("oh") });
        let failure = format!("{:#}", supervisor.failure().await);
        assert!(failure.starts_with("panic: ") && failure.contains("oh"), "{failure}");
    }
}
