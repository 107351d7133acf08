//! What nodes are given, and what they report about themselves: specs and facts.

use anyhow::Result;
use muster_proto::v1::{Explanation, FactsReply, Selection};

use crate::{
    core::View,
    model::selection::{Selected, find_node, fold},
    rules::shown,
};

/// What the node is given now, which during a rollout may be an earlier generation's.
pub fn spec(view: &View, name: &str) -> Result<String> {
    view.require_here()?;
    let snapshot = view.snapshot();
    let (snapshot, node) = snapshot.assigned(find_node(snapshot.inventory(), name)?);
    snapshot.require_readable()?;
    Ok(shown::spec(node, &snapshot.resolve_to_send(node)?)?.to_string())
}

pub fn explain_spec(view: &View, name: &str) -> Result<Explanation> {
    view.require_here()?;
    let snapshot = view.snapshot();
    let (snapshot, node) = snapshot.assigned(find_node(snapshot.inventory(), name)?);
    Ok(Explanation { origins: snapshot.resolver.origins(node) })
}

pub async fn facts(view: &View, selection: &Selection) -> Result<FactsReply> {
    view.require_here()?;
    let inventory = view.inventory();
    let selected = Selected::new(&inventory, selection)?.nodes;
    let mut db = view.read().await?;
    let mut stored = match &selected[..] {
        [one] => db
            .facts(one.node.name.as_str())
            .await?
            .map(|facts| (one.node.name.to_string(), facts))
            .into_iter()
            .collect(),
        _ => db.all_facts().await?,
    };
    let (mut reply, mut unreported) = (FactsReply::default(), Vec::new());
    for chosen in selected {
        match stored.remove(chosen.node.name.as_str()) {
            Some(facts) => drop(reply.facts.insert(chosen.node.name.to_string(), facts)),
            None if chosen.is_named || chosen.node.pool.is_none() => unreported.push(&chosen.node.name),
            None => {}
        }
    }
    reply.unreported = fold(unreported);
    Ok(reply)
}
