//! `muster-agent claim`, `release` and `members`, for a node whose roles have `launches`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use muster_proto::{
    Channel, Endpoint, plain_text,
    v1::{Selection, StatusRequest, operator_client::OperatorClient},
};
use serde_json::json;
use tonic::{Code, Status};

use super::{BadInput, Format};
use crate::{
    desired::Desired,
    host::Host,
    link::{Dialler, Trouble},
    settings,
    state::Store,
};

/// Long enough for a controller to restart.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(30);

pub fn claim(host: &Host, name: String, output: Format) -> Result<bool> {
    let selection = Selection { sets: vec![name], is_single: true };
    let claimed =
        call(host, PATIENCE, async |client| client.claim(selection.clone()).await?.into_inner().message().await)?;
    let claimed = claimed.context("the controller sent no user data")?;
    output.print(&json!({"name": claimed.name, "user_data": claimed.text}), claimed.text.trim_end()).map(|()| true)
}

pub fn release(host: &Host, sets: Vec<String>, output: Format) -> Result<bool> {
    let selection = Selection { sets, is_single: false };
    let outcome = call(host, PATIENCE, async |client| client.release(selection.clone()).await)?.into_inner();
    output.print(&outcome, &format!("released {}", plain_text(&outcome.nodes, 1000))).map(|()| true)
}

pub fn members(host: &Host, output: Format) -> Result<bool> {
    let request = StatusRequest { without_steps: true, ..StatusRequest::default() };
    let status = call(host, Duration::ZERO, async |client| client.get_status(request.clone()).await)?.into_inner();
    let lines = status.nodes.iter().map(|node| {
        let line =
            format!("{} {} {} {}", node.name, node.ip.as_deref().unwrap_or("-"), node.state().word(), node.cause);
        plain_text(&line, 1000)
    });
    output.print(&status, &lines.collect::<Vec<_>>().join("\n")).map(|()| true)
}

/// Each of the calls is safe to repeat.
fn call<T>(
    host: &Host,
    patience: Duration,
    call: impl AsyncFn(&mut OperatorClient<Channel>) -> Result<T, Status>,
) -> Result<T> {
    let ((mut dialler, of_spec), began) = (dialler(host)?, Instant::now());
    let mut attempt = async || match call(&mut dialler.dial_as_launcher(of_spec.clone()).await?).await {
        Err(status) if status.code() == Code::InvalidArgument => {
            Err(BadInput(anyhow!(plain_text(status.message(), 1000))).into())
        }
        reply => anyhow::Ok(reply.map_err(|status| Trouble::from_status("ask the controller", &status))?),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reply = runtime.block_on(async {
        loop {
            let silence = |_| Err(Trouble::Unreachable("it has not answered".into()).into());
            match tokio::time::timeout(DEADLINE, attempt()).await.unwrap_or_else(silence) {
                Err(error)
                    if matches!(error.downcast_ref(), Some(Trouble::Unreachable(_))) && began.elapsed() < patience =>
                {
                    tokio::time::sleep(PAUSE).await;
                }
                reply => return reply,
            }
        }
    });
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    reply
}

/// With the spec's controllers. The running agent renews the certificate.
fn dialler(host: &Host) -> Result<(Dialler, Vec<Endpoint>)> {
    let store = Store::inspect(host)?;
    let desired = store.update()?.and_then(|(update, parts)| Desired::new(update, parts).ok());
    let identity = store.enrolled_identity()?.context("this node has not enrolled")?;
    let dialler = Dialler { identity, settings: settings::load(host, None)?, patience: Default::default() };
    Ok((dialler, desired.map(|desired| desired.spec.controllers).unwrap_or_default()))
}
