//! What an inventory would change, without changing it.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use anyhow::Result;
use indexmap::IndexMap;
use muster_proto::{
    NodeName,
    v1::{ApplyRequest, Difference, PlanGroup, PlanReply},
};
use serde_json::Value;

use super::{Cluster, apply::Roll, compute, selection::fold, shown, world::World};
use crate::{
    inventory::{Inventory, Node, Resolved, Resolver, admits},
    user_data,
};

/// How many different changes of one value are shown apart.
const VARIANTS: usize = 8;

impl Cluster {
    pub async fn plan(self: &Arc<Self>, request: ApplyRequest) -> Result<PlanReply> {
        self.require_here()?;
        let world = self.world();
        let (source, inventory) = self.checked(&request).await?;
        let changed = self.next_generation(&world, &source).await?.is_some();
        let roll = Arc::new(Roll::read(&mut self.store.read().await?, &inventory).await?);
        let refusals = self.review(&world, &source, &inventory, &roll).await?.refusals(&request);
        compute(move || {
            let (before, after) = (world.inventory(), &inventory);
            Ok(PlanReply {
                generation: world.generation,
                changed,
                added: roll.added(after),
                removed: fold(roll.removed.iter().map(|row| &row.name)),
                removed_enrolled: fold(roll.removed_enrolled()),
                removed_printed: fold(&roll.removed_printed),
                refusals,
                user_data: changed_user_data(before, after, &roll),
                groups: group_changes(&world, after, &roll)?,
                cluster: differences(&shown::cluster(before), &shown::cluster(after)),
            })
        })
        .await
    }
}

/// Nodes share a group if their changes are the same, but for their own names and addresses.
fn group_changes(world: &World, inventory: &Inventory, roll: &Roll) -> Result<Vec<PlanGroup>> {
    let mut variants = HashMap::<Vec<String>, HashSet<[Option<String>; 2]>>::new();
    loop {
        let varied: HashSet<_> =
            variants.iter().filter(|(_, seen)| seen.len() > VARIANTS).map(|(path, _)| path.clone()).collect();
        let (mut groups, mut is_sound) = (IndexMap::<Vec<_>, (Vec<_>, Vec<Difference>, bool)>::new(), true);
        each_change(world, inventory, roll, |node, _, changes| {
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
        })?;
        let group = |(names, changes, differs): (Vec<_>, Vec<Difference>, bool)| PlanGroup {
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
            return Ok(groups.into_values().map(group).collect());
        }
    }
}

fn impersonal(text: &str, node: &Node) -> String {
    let own = node.declared_addresses().map(|address| address.to_string()).chain([node.name.to_string()]);
    own.fold(text.to_owned(), |text, word| text.replace(&word, "\0"))
}

fn changed_user_data(before: &Inventory, after: &Inventory, roll: &Roll) -> String {
    let named = after.nodes.iter().filter(|node| node.pool.is_none() && roll.kept.contains(&node.name));
    let pools = after.pools.keys().filter(|name| before.pools.contains_key(*name));
    fold(named.map(|node| &node.name).chain(pools).filter(|name| !user_data::is_same(before, after, name)))
}

/// Each node whose declared `ip` becomes another, with the one that it had.
pub fn readdressed<'a>(before: &'a Inventory, after: &'a Inventory) -> impl Iterator<Item = (&'a NodeName, IpAddr)> {
    let former =
        |node: &'a Node| before.node(node.name.as_str())?.ip.filter(|old| node.ip.is_some_and(|new| new != *old));
    after.nodes.iter().filter_map(move |node| Some((&node.name, former(node)?)))
}

/// What an operator would otherwise find out only when it is too late.
pub fn cautions(world: &World, after: &Inventory, roll: &Roll) -> Vec<String> {
    let (before, is_first, mut notes) = (world.inventory(), world.generation == 0, Vec::new());
    if is_first || before.controller_allow_from != after.controller_allow_from {
        let is_shut_out = |node: &&Node| {
            let mut addresses = node.declared_addresses().chain(world.resolver.census.address(node)).peekable();
            addresses.peek().is_some() && !addresses.any(|ip| admits(after.controller_allow_from.as_deref(), ip))
        };
        let names = fold(after.nodes.iter().filter(is_shut_out).map(|node| &node.name));
        notes
            .extend((!names.is_empty()).then(|| format!("`controller.allow_from` admits no known address of {names}")));
    }
    let names = fold(readdressed(before, after).map(|(name, _)| name).filter(|name| roll.enrolled.contains(*name)));
    if !names.is_empty() {
        notes.push(format!(
            "the `ip` of {names} has changed; Muster sets no addresses, so each fails until its machine has it"
        ));
    }
    let names = changed_user_data(before, after, roll);
    if !names.is_empty() {
        notes.push(format!("the user data of {names} has changed; print it again for machines that are yet to launch"));
    }
    if !after.controllers.iter().any(|endpoint| before.controllers.contains(endpoint)) {
        notes.push("every address of the controller is new; nodes fall back to the one that last answered".into());
    }
    let bastion = after.controllers.iter().find_map(|endpoint| after.node_at(&endpoint.host));
    if let Some(Node { name, .. }) = bastion.filter(|_| is_first && after.admin.is_none()) {
        notes.push(format!("`muster deploy {name}` will need `admin`; add that before you launch {name}"));
    }
    notes
}

/// Visits each node that stays and whose spec would differ from the one that it is given now.
pub fn each_change(
    world: &World,
    inventory: &Inventory,
    roll: &Roll,
    mut visit: impl FnMut(&Node, &Resolved, Vec<Difference>),
) -> Result<()> {
    let resolver = Resolver::new(inventory.clone(), world.resolver.census.clone());
    for node in inventory.nodes.iter().filter(|node| roll.kept.contains(&node.name)) {
        let (resolved, changes) = changes_of(world, node, &resolver)?;
        if !changes.is_empty() {
            visit(node, &resolved, changes);
        }
    }
    Ok(())
}

/// How the spec that `resolver` has for its `node` differs from the one that the node is given now.
pub fn changes_of(world: &World, node: &Node, resolver: &Resolver) -> Result<(Resolved, Vec<Difference>)> {
    let given = world.inventory().node(node.name.as_str()).map(|old| world.assigned(old));
    // The new inventory may be the cure for a spec that cannot be rendered.
    let before = given.and_then(|(world, old)| shown::spec(old, &world.resolver.resolve(old).ok()?).ok());
    let resolved = resolver.resolve(node).map_err(|error| crate::failure::bad_input(format!("{error:#}")))?;
    let changes = differences(&before.unwrap_or_default(), &shown::spec(node, &resolved)?);
    Ok((resolved, changes))
}

/// One for each value that differs. A map that comes or goes is listed by its values, unless it has none.
fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    fn walk(before: &Value, after: &Value, path: &mut Vec<String>, found: &mut Vec<Difference>) {
        if before == after {
            return;
        }
        let sides = [before, after];
        let keys: std::collections::BTreeSet<_> =
            sides.iter().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).collect();
        if keys.is_empty() || sides.iter().any(|side| !side.is_object() && !side.is_null()) {
            let text = |value: &Value| {
                (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), Into::into))
            };
            return found.push(Difference { path: path.clone(), before: text(before), after: text(after) });
        }
        for key in keys {
            path.push(key.clone());
            walk(&before[key], &after[key], path, found);
            path.pop();
        }
    }
    let mut found = Vec::new();
    walk(before, after, &mut Vec::new(), &mut found);
    found
}
