//! The dashboard's calls to the controller, over one connection that is checked each second.

use std::{sync::Mutex, time::Duration};

use anyhow::{Result, anyhow};
use muster_proto::{lock, v1::EventsRequest};
use tokio::time::{sleep, timeout};

use crate::{
    client::{Client, Target},
    failure::from_status,
};

const DEADLINE: Duration = Duration::from_secs(10);
const CHECK_PAUSE: Duration = Duration::from_secs(1);

pub struct Caller {
    pub target: Target,
    /// Kept while a daemon answers, since a connection over SSH is slow to make.
    client: Mutex<Option<Client>>,
}

impl Caller {
    pub fn new(target: Target) -> Self {
        Self { target, client: Mutex::default() }
    }

    /// Ends when the connection fails. With no daemon it ends at once, since a connection then holds the state's lock.
    pub async fn stay_connected(&self, on_answer: impl Fn()) -> Result<()> {
        let connection = self.target.connect().await?;
        let mut client = connection.client.clone();
        let checks = async move {
            let check = EventsRequest { limit: 1, ..EventsRequest::default() };
            while timeout(DEADLINE, client.get_events(check.clone())).await??.into_inner().serving {
                *lock(&self.client) = Some(client.clone());
                on_answer();
                sleep(CHECK_PAUSE).await;
            }
            Ok(())
        };
        let result = checks.await;
        *lock(&self.client) = None;
        connection.close(result).await
    }

    pub async fn ask<T, F>(&self, ask: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, tonic::Status>>,
    {
        let kept = lock(&self.client).clone();
        let answer = async {
            if let Some(client) = kept {
                return ask(client).await.map_err(from_status);
            }
            let connection = self.target.connect().await?;
            let result = ask(connection.client.clone()).await.map_err(from_status);
            connection.close(result).await
        };
        timeout(DEADLINE, answer).await.map_err(|_| anyhow!("no answer came in {} s", DEADLINE.as_secs()))?
    }
}
