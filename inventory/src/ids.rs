//! A user or a group has one id in the whole cluster, and an id has one name, or shared files would change hands.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use crate::{
    hosted::HostedDirectory,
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
    /// Those of local accounts.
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

/// One node stands for all that have its accounts. Errors in the accounts are reported elsewhere.
fn by_profile(resolver: &Resolver) -> impl Iterator<Item = (&Node, Vec<Id>)> {
    let (mut closed, mut recent) = (HashSet::new(), VecDeque::new());
    let variants = resolver.inventory.nodes.iter().flat_map(|node| node.variants().map(move |variant| (node, variant)));
    variants.filter_map(move |(node, variant)| {
        let is_open = variant.profile.open_keys.iter().any(|key| matches!(*key, "users" | "groups"));
        if !is_open && !closed.insert(account_identities(&variant)) {
            return None;
        }
        let findings = RefCell::default();
        let r = RoleReader::new(resolver, Some(&variant), &findings);
        let accounts = read_accounts(&r, &r.config(&["users", "groups"]));
        // Neighbours mostly share them, on each family.
        if recent.iter().any(|known| Arc::ptr_eq(known, &accounts)) {
            return None;
        }
        recent.truncate(3);
        recent.push_front(accounts.clone());
        Some((node, accounts.ids.clone()))
    })
}

/// Those that the inventory itself gives.
fn pinned_ids(hosted: &HostedDirectory) -> Vec<Id> {
    let groups = hosted.groups.iter().map(|(name, group)| ("gid", name, group.gid, group.at));
    let users = hosted.users.iter().flat_map(|(name, user)| {
        let kinds = ["uid"].into_iter().chain(user.group.is_none().then_some("gid"));
        kinds.map(move |kind| (kind, name, user.uid, user.at))
    });
    groups
        .chain(users)
        .filter_map(|(kind, name, number, at)| Some(Id { kind, name: name.clone(), number: number?, at }))
        .collect()
}

pub fn check(resolver: &Resolver, findings: &mut Findings) {
    let (mut by_name, mut by_number) = (HashMap::new(), HashMap::new());
    let hosted = resolver.inventory.hosted_directory().map(|(_, hosted)| hosted);
    if let Some(admin) = &resolver.inventory.admin
        && let Some(user) = hosted.and_then(|hosted| hosted.users.get(admin.user.as_str()))
    {
        findings.add(user.at, format!("{} is the `admin` account, which must work without the directory", admin.user));
    }
    let of_directory = hosted.and_then(|hosted| Some((&hosted.servers.first()?.node, pinned_ids(hosted))));
    let of_nodes = by_profile(resolver).map(|(node, ids)| (&node.name, ids, hosted));
    for (node, ids, beside) in of_directory.map(|(server, ids)| (server, ids, None)).into_iter().chain(of_nodes) {
        let mut faulty = HashSet::new();
        for Id { kind, name, number, at } in ids {
            let (first_number, first_node) = *by_name.entry((kind, name.clone())).or_insert((number, node));
            let (first_name, first_at) = by_number.entry((kind, number)).or_insert((name.clone(), at));
            let in_directory = beside.and_then(|hosted| {
                hosted.users.get(&name).map(|user| user.at).or_else(|| Some(hosted.groups.get(&name)?.at))
            });
            let fault = if let Some(there) = in_directory {
                let place = resolver.inventory.file_names.place(there, at);
                format!("{name} is also in the directory, {place}, and a local account would hide that one")
            } else if first_number != number {
                format!("{name} has the {kind} {number} on {node} and {first_number} on {first_node}")
            } else if *first_name != name {
                let place = resolver.inventory.file_names.place(*first_at, at);
                format!("{name} cannot have the {kind} {number}, which {first_name} has {place}")
            } else {
                continue;
            };
            if faulty.insert(at) {
                findings.add(at, fault);
            }
        }
    }
}
