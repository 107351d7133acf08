//! A local user or group has one id in the whole cluster, and an id has one name, or shared files would change hands.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
};

use crate::{
    model::Node,
    problem::Findings,
    resolved::Id,
    resolver::Resolver,
    role::{RoleReader, account_identities, read_accounts},
};

/// Numbers, by their kind (`uid` or `gid`) and name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AccountIds(pub BTreeMap<(String, String), u32>);

impl AccountIds {
    pub fn of(resolver: &Resolver) -> Self {
        let ids = by_profile(resolver).flat_map(|(_, ids)| ids);
        Self(ids.map(|id| ((id.kind.to_owned(), id.name.to_string()), id.number)).collect())
    }

    /// Takes in later ids. Returns each that goes against an earlier one, which gives way.
    pub fn update(&mut self, later: &Self) -> Vec<String> {
        let owners: HashMap<_, _> =
            self.0.iter().map(|((kind, name), id)| ((kind.clone(), *id), name.clone())).collect();
        let (mut conflicts, mut displaced) = (Vec::new(), HashSet::new());
        // Users first, since a user's own group mostly says the same again.
        for (key @ (kind, name), number) in later.0.iter().rev() {
            let owner = owners.get(&(kind.clone(), *number)).filter(|owner| *owner != name);
            displaced.extend(owner.map(|owner| (kind.clone(), owner.clone())));
            let conflict = match (self.0.get(key).filter(|earlier| *earlier != number), owner) {
                (Some(earlier), _) => format!("the {kind} of {name} would change from {earlier} to {number}"),
                (None, Some(owner)) => format!("{name} would get the {kind} {number}, which was {owner}'s"),
                (None, None) => continue,
            };
            conflicts.push((name, conflict));
        }
        self.0.retain(|key, _| !displaced.contains(key));
        self.0.extend(later.0.clone());
        conflicts.sort_by_key(|(name, _)| *name);
        conflicts.dedup_by_key(|(name, _)| *name);
        conflicts.into_iter().map(|(_, conflict)| conflict).collect()
    }
}

/// One node stands for all that have its accounts, since no id is a template. Errors in the accounts are reported elsewhere.
fn by_profile(resolver: &Resolver) -> impl Iterator<Item = (&Node, Vec<Id>)> {
    let mut profiles = HashSet::new();
    resolver.inventory.nodes.iter().filter(move |node| profiles.insert(account_identities(&node.profile.config))).map(
        |node| {
            (
                node,
                read_accounts(&RoleReader::new(resolver, Some(node), &RefCell::default()), &node.profile.config)
                    .ids
                    .clone(),
            )
        },
    )
}

pub fn check(resolver: &Resolver, findings: &mut Findings) {
    let (mut by_name, mut by_number) = (HashMap::new(), HashMap::new());
    for (node, ids) in by_profile(resolver) {
        let mut faulty = HashSet::new();
        for Id { kind, name, number, at } in ids {
            let (first_number, first_node) = *by_name.entry((kind, name.clone())).or_insert((number, &node.name));
            let (first_name, line) = by_number.entry((kind, number)).or_insert((name.clone(), at.line));
            let fault = if first_number != number {
                format!("{name} has the {kind} {number} on {} and {first_number} on {first_node}", node.name)
            } else if *first_name != name {
                format!("{name} cannot have the {kind} {number}, which {first_name} has on line {line}")
            } else {
                continue;
            };
            if faulty.insert(at) {
                findings.add(at, fault);
            }
        }
    }
}
