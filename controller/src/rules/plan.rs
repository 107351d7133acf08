//! What an inventory would change, without changing it.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use muster_inventory::Node;
use muster_proto::{
    NodeName,
    v1::{ApplyRequest, Difference, PlanGroup, PlanReply},
};

use prost::Message;

use super::{
    apply::Proposal,
    cautions::{changed_user_data, readdressed},
    comparison::{Comparison, differences},
    shown,
};
use crate::model::selection::fold;

/// How many different changes of one value are shown apart.
const VARIANTS: usize = 8;

/// The nodes, the first one's changes, and whether any other's differ from those.
type Group = (Vec<NodeName>, Vec<Difference>, bool);

pub fn plan(proposal: &Proposal, request: &ApplyRequest) -> Result<PlanReply> {
    let Proposal { snapshot, nodes, review, generation, .. } = proposal;
    let (before, after) = (snapshot.inventory(), proposal.inventory());
    Ok(PlanReply {
        generation: snapshot.generation,
        changed: generation.is_some(),
        added: nodes.added(after),
        removed: fold(nodes.removed_names()),
        removed_enrolled: fold(nodes.removed_enrolled()),
        removed_printed: fold(&nodes.removed_printed),
        readdressed: fold(readdressed(before, after).map(|(name, _)| name)),
        refusals: review.refusals(request),
        user_data: changed_user_data(before, after, nodes),
        groups: group_changes(proposal)?,
        secrets: Vec::new(),
        cluster: differences(&shown::cluster(before), &shown::cluster(after)),
    })
}

fn shown_changes(Comparison { before, after }: &Comparison<'_>) -> Result<Vec<Difference>> {
    let before = before.as_ref().map(|before| shown::spec(before.node, &before.resolved)).transpose()?;
    Ok(differences(&before.unwrap_or_default(), &shown::spec(after.node, &after.resolved)?))
}

/// Nodes share a group if their changes are the same, but for their own names and addresses.
fn group_changes(Proposal { snapshot, resolver, nodes, .. }: &Proposal) -> Result<Vec<PlanGroup>> {
    let mut variants = HashMap::<Vec<String>, HashSet<[Option<String>; 2]>>::new();
    loop {
        let varied: HashSet<_> =
            variants.iter().filter(|(_, seen)| seen.len() > VARIANTS).map(|(path, _)| path.clone()).collect();
        let (mut groups, mut is_sound) = (IndexMap::<Vec<_>, Group>::new(), true);
        for comparison in Comparison::all(snapshot, resolver, nodes) {
            let comparison = comparison?.abridged();
            let (node, changes) = (comparison.after.node, shown_changes(&comparison)?);
            if changes.is_empty() {
                continue;
            }
            let mut key = Vec::new();
            for Difference { path, before, after } in &changes {
                let values = [before, after].map(|value| value.as_ref().map(|text| impersonal(text, node)));
                let seen = variants.entry(path.clone()).or_default();
                if seen.len() <= VARIANTS {
                    seen.insert(values.clone());
                }
                is_sound &= seen.len() <= VARIANTS || varied.contains(path);
                key.push((
                    path.clone(),
                    values.map(|value| value.map(|text| (!varied.contains(path)).then_some(text))),
                ));
            }
            if is_sound {
                let (names, first, differs) = groups.entry(key).or_insert_with(|| (Vec::new(), changes.clone(), false));
                names.push(node.name.clone());
                *differs |= *first != changes;
            }
        }
        let in_full = |(names, _, differs): Group| {
            let first =
                names.first().and_then(|name| resolver.inventory.node(name.as_str())).context("a group is empty")?;
            Ok((names, shown_changes(&Comparison::new(snapshot, resolver, first)?)?, differs))
        };
        let group = |(names, changes, differs): Group| PlanGroup {
            nodes: fold(&names),
            example: names.first().filter(|_| differs).map(ToString::to_string),
            varied: changes
                .iter()
                .filter(|it| differs && varied.contains(&it.path))
                .map(|it| it.path.join(" "))
                .collect(),
            changes,
        };
        if is_sound {
            let groups = merge_equal(groups.into_values()).into_iter().map(in_full);
            return groups.map(|it| it.map(group)).collect();
        }
    }
}

/// A text that lists every node is the same for all of them, although each finds its own name in another place.
fn merge_equal(groups: impl Iterator<Item = Group>) -> Vec<Group> {
    let mut merged = IndexMap::<_, Group>::new();
    for (place, (names, changes, differs)) in groups.enumerate() {
        let key = (differs.then_some(place), changes.iter().map(Message::encode_to_vec).collect::<Vec<_>>());
        merged.entry(key).or_insert_with(|| (Vec::new(), changes, differs)).0.extend(names);
    }
    merged.into_values().collect()
}

fn impersonal(text: &str, node: &Node) -> String {
    let own = node.declared_addresses().map(|address| address.to_string()).chain([node.name.to_string()]);
    own.fold(text.to_owned(), |text, word| text.replace(&word, "\0"))
}
