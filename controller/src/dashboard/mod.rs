//! The server behind `muster ui`. It runs on the operator's machine, and asks the controller as that operator, like any other command.

mod caller;
mod latest;
mod overview;
mod routes;
mod search;

use std::{
    net::SocketAddr,
    ops::ControlFlow,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use muster_proto::{lock, v1::StatusRequest};
use tokio::net::TcpListener;

use self::{caller::Caller, latest::Latest, routes::Shared};
use crate::{
    client::{
        Target,
        watch::{News, watch},
    },
    identity::random_bytes,
    listening::{self, serve_http},
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub struct Dashboard {
    /// The token is in its fragment, which a browser neither sends nor shares with other ports as it would a cookie.
    pub url: String,
    shared: Arc<Shared>,
    listener: TcpListener,
}

impl Dashboard {
    pub async fn start(target: &Target, address: SocketAddr) -> Result<Self> {
        let status = target.call(async |client| client.get_status(status_request()).await).await?;
        let listener = listening::bind(address).with_context(|| format!("listen on {address}"))?;
        let token = hex::encode(random_bytes(16)?);
        let url = format!("http://{}/#token={token}", listener.local_addr()?);
        let latest = Mutex::new(Latest::new(status, latest::now()));
        let shared = Arc::new(Shared { caller: Caller::new(target.clone()), token, latest });
        Ok(Self { url, shared, listener })
    }

    /// One watch serves every tab. It ends only if the controller refuses this operator.
    pub async fn run(self) -> Result<()> {
        let Shared { caller, latest, .. } = &*self.shared;
        let hear = |news: News| {
            lock(latest).hear(news, latest::now());
            Ok(ControlFlow::Continue(()))
        };
        let stay_connected = async {
            loop {
                if lock(latest).snapshot.status.serving {
                    // The watch meets the same failure, and reports it.
                    let _ = caller.stay_connected(|| lock(latest).answered_at = latest::now()).await;
                }
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
        };
        tokio::select! {
            result = watch(&caller.target, status_request(), hear) => result,
            result = serve_http(self.listener, routes::router(self.shared.clone())) => result,
            never = stay_connected => never,
        }
    }
}

fn status_request() -> StatusRequest {
    StatusRequest { without_steps: true, ..Default::default() }
}
