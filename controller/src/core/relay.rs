//! Carries the requests of `muster run` to nodes and their results back, whichever controller has a node's stream.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use muster_proto::{
    NodeName, lock,
    v1::{CommandRequest, CommandResult, Relay, SealedRelay, news::Item},
};
use prost::Message;

use super::view::View;

/// Returns those that are offline. It reaches each of the others at most once.
pub fn send(view: &View, names: Vec<NodeName>, request: CommandRequest) -> Vec<NodeName> {
    let (request, mut elsewhere, mut offline) = (Arc::new(request), HashMap::<_, Vec<_>>::new(), Vec::new());
    for name in names.into_iter().filter(|name| !hand_over(view, name, view.store.controller, &request)) {
        match view.presence.host_elsewhere(&name, None) {
            Some(host) => elsewhere.entry(host).or_default().push(name.to_string()),
            None => offline.push(name),
        }
    }
    for (host, names) in elsewhere {
        relay(view, host, Relay { names, request: Some(CommandRequest::clone(&request)), ..Relay::default() });
    }
    offline
}

fn hand_over(view: &View, name: &NodeName, asker: u32, request: &Arc<CommandRequest>) -> bool {
    let Some(live) = view.presence.live(name) else { return false };
    lock(&live.commands).push((asker, request.clone()));
    live.wake();
    true
}

pub fn return_result(view: &View, asker: u32, name: &NodeName, result: CommandResult) {
    if asker != view.store.controller {
        return relay(view, asker, Relay { names: vec![name.to_string()], result: Some(result), ..Relay::default() });
    }
    if let Some(results) = lock(&view.commands.awaited).get(&result.id) {
        let _ = results.send((name.clone(), result.output.unwrap_or_default()));
    }
}

/// It names both ends, and each process has an id of its own, so that a relay is of use only once.
fn label(from: u32, to: u32) -> String {
    format!("a relay from {from} to {to}")
}

/// One that is lost shows as a node that does not know the command, or is asked again.
fn relay(view: &View, to: u32, relay: Relay) {
    // Held until it is queued, so that relays leave in the order of their numbers.
    let mut sequence = lock(&view.commands.last_sent);
    *sequence += 1;
    match seal(view, to, &Relay { sequence: *sequence, ..relay }) {
        Ok(sealed) => view.peers.tell(Item::Relay(SealedRelay { to, sealed })),
        Err(error) => tracing::error!("pass a command to another controller: {error:#}"),
    }
}

pub fn seal(view: &View, to: u32, relay: &Relay) -> Result<Vec<u8>> {
    view.masters.current().seal(&label(view.store.controller, to), &relay.encode_to_vec())
}

pub fn hear(view: &View, from: u32, sealed: &[u8]) -> Result<()> {
    let bytes = view.masters.current().open(&label(from, view.store.controller), sealed)?;
    let Relay { sequence, names, request, result } = Relay::decode(&*bytes)?;
    {
        let mut last_heard = lock(&view.commands.last_heard);
        let last = last_heard.entry(from).or_default();
        anyhow::ensure!(sequence > *last, "it was heard before");
        *last = sequence;
    }
    let request = request.map(Arc::new);
    for name in names {
        let name = name.parse()?;
        if let Some(request) = &request {
            hand_over(view, &name, from, request);
        }
        if let Some(result) = result.clone() {
            return_result(view, view.store.controller, &name, result);
        }
    }
    Ok(())
}
