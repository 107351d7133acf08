//! Follows a cluster's status as it changes. A daemon may come and go meanwhile.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use muster_proto::v1::{ClusterStatus, StatusRequest};
use tokio::time::sleep;

use super::Target;
use crate::{failure::is_final, summary::notices::caveat};

const PAUSE: Duration = Duration::from_millis(100);
pub const RETRY: Duration = Duration::from_millis(300);

/// A status, or why there is none just now.
pub type News = Result<ClusterStatus, String>;

/// Calls `hear` every few seconds at least, until it breaks. Fails if the first look does, or the caller is refused.
pub async fn watch<T>(
    target: &Target,
    mut request: StatusRequest,
    mut hear: impl FnMut(News) -> Result<ControlFlow<T>>,
) -> Result<T> {
    let mut has_heard = false;
    loop {
        request.unless_version = None;
        let session = target.with(async |client| {
            loop {
                let started = Instant::now();
                let status = client.get_status(request.clone()).await?.into_inner();
                if !status.moved_to.is_empty() {
                    bail!(crate::failure::refusal(caveat(&status).unwrap_or_default()));
                }
                let (serving, is_large) = (status.serving, status.nodes.len() > 1000);
                (has_heard, request.unless_version) = (true, Some(status.version));
                match hear(Ok(status)) {
                    Ok(ControlFlow::Continue(())) if serving => {}
                    // Without a daemon this looks only once, so that one can start.
                    flow => return Ok(flow),
                }
                // A large cluster's status is dear, and the controller has better things to do during a boot.
                sleep(if is_large { started.elapsed().min(Duration::from_secs(1)) * 4 } else { PAUSE }).await;
            }
        });
        let flow = match session.await {
            Ok(flow) => flow?,
            Err(error) if !has_heard || is_final(&error) => return Err(error),
            Err(error) => hear(Err(format!("{error:#}")))?,
        };
        match flow {
            ControlFlow::Break(value) => return Ok(value),
            ControlFlow::Continue(()) => sleep(RETRY).await,
        }
    }
}
