//! What `apply` refuses because it could not be taken back, until the operator allows it by name.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};
use muster_inventory::{AccountIds, Inventory, JoinKind, Resolver, SecretKind, Source};
use muster_proto::{
    NodeName,
    spec::{Disk, Filesystem},
    v1::ApplyRequest,
};

use super::{
    comparison::Comparison, directory_accounts::allot, domain, lost_secrets::LostSecrets, node_diff::NodeDiff,
};
use crate::{
    failure::refusal,
    model::{DirectoryRow, Domain, Snapshot, selection::fold},
};

const EXAMPLES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Allow {
    /// Send a change to more nodes although its rollout has halted, or is not over
    Halted,
    /// Change a uid, a gid, `id_mapping`, or a disk's `layout` or `fs`
    Renumbering,
    /// Replace secrets that exist only on nodes: those that a restore lost, or a hosted directory's passwords
    NewSecrets,
}

impl Allow {
    pub fn word(self) -> &'static str {
        match self {
            Self::Halted => "halted",
            Self::Renumbering => "renumbering",
            Self::NewSecrets => "new-secrets",
        }
    }

    pub fn is_in(self, request: &ApplyRequest) -> bool {
        request.allow.iter().any(|word| word == self.word())
    }
}

/// What an inventory would do that cannot be taken back.
#[derive(Default)]
pub struct Review {
    refusals: Vec<(Allow, String)>,
    /// It takes the change of the rollout under way to nodes that have been spared it.
    pub carries_rollout: bool,
    /// Every id so far, with the inventory's.
    pub ids: AccountIds,
    /// A hosted directory's accounts as they are stored, and with the inventory's.
    pub directory: [DirectoryRow; 2],
}

impl Review {
    pub fn refusals(&self, request: &ApplyRequest) -> Vec<String> {
        let is_lifted = |allow: Allow| allow.is_in(request) || allow == Allow::Halted && request.batch.is_some();
        self.refusals.iter().filter(|(allow, _)| !is_lifted(*allow)).map(|(_, why)| why.clone()).collect()
    }

    pub fn enforce(&self, request: &ApplyRequest) -> Result<()> {
        match &self.refusals(request)[..] {
            [] => Ok(()),
            refusals => bail!(refusal(format!("refused, and nothing was stored: {}", refusals.join("\nAlso, ")))),
        }
    }
}

fn listed(items: &[String]) -> String {
    let more = (items.len() > EXAMPLES).then(|| format!("and {} more", items.len() - EXAMPLES));
    items.iter().take(EXAMPLES).chain(&more).map(|item| format!("\n  {item}")).collect()
}

/// What the store remembers, as far as a review needs it.
pub struct Past {
    pub ids: AccountIds,
    pub directory: DirectoryRow,
    pub domain: Domain,
    /// Those of its holders that are connected.
    pub online_servers: Vec<NodeName>,
    pub secret_times: HashMap<String, i64>,
    pub lost: LostSecrets,
    /// The latest generation that reached every node.
    pub last_whole: u64,
    /// There is a rollout, and the new inventory is that of `last_whole`.
    pub goes_back: bool,
    /// The generations that were undone before their waves were over, since the last new one that was not.
    pub undone: Vec<(u64, Source)>,
}

/// `resolver` has the new inventory.
pub fn review(snapshot: &Snapshot, resolver: &Resolver, nodes: &NodeDiff, past: Past) -> Result<Review> {
    let (mut refusals, mut carries_rollout) = (Vec::new(), false);
    // After several halts, going back also changes nodes that wait for their wave, and brings them nothing untried.
    if !past.goes_back {
        let mut why = skips_waves(snapshot, resolver, nodes, past.last_whole)?;
        carries_rollout = why.is_some();
        if !carries_rollout {
            why = redoes_undone(snapshot, resolver, nodes, &past.undone)?;
        }
        refusals.extend(why.map(|why| (Allow::Halted, why)));
    }
    let overwrites = overwrites_secrets(snapshot, &resolver.inventory, &past);

    let mut ids = past.ids;
    ids.update(&AccountIds::of(&snapshot.resolver));
    let (mut declared, mut directory) = (AccountIds::of(resolver), past.directory.clone());
    if let Some((_, hosted)) = resolver.inventory.hosted_directory() {
        let of_directory = allot(hosted, &mut directory, &declared, &ids, snapshot.keys.key_serial())?;
        declared.0.extend(of_directory.0);
    }
    let mut renumbered = ids.update(&declared);
    renumbered.extend(remapped(snapshot.inventory(), &resolver.inventory));
    renumbered.extend(remade_disks(snapshot, resolver, nodes));
    if !renumbered.is_empty() {
        let why = format!(
            "files keep their owners' ids and volumes their form, so nodes cannot follow this:{}\n\
             To take a user out of a range, leave the range and add `NAME: null`. If it is meant, add \
             `--allow renumbering`.",
            listed(&renumbered)
        );
        refusals.push((Allow::Renumbering, why));
    }
    refusals.extend(overwrites.map(|why| (Allow::NewSecrets, why)));
    if let Some(why) =
        domain::follow(&mut past.domain.clone(), &resolver.inventory, |name| past.online_servers.contains(name))
    {
        let why = format!(
            "this would lose passwords that users have chosen: {why}. If it is meant, \
             add `--allow new-secrets`."
        );
        refusals.push((Allow::NewSecrets, why));
    }
    Ok(Review { refusals, carries_rollout, ids, directory: [past.directory, directory] })
}

fn overwrites_secrets(snapshot: &Snapshot, inventory: &Inventory, past: &Past) -> Option<String> {
    let is_at_risk = |name: &str, kind| {
        let is_made = kind != SecretKind::Supplied && !past.secret_times.contains_key(name);
        is_made && past.lost.may_include(name) || snapshot.paused && past.lost.holders.contains_key(name)
    };
    let secrets = inventory.secrets.iter().filter(|(name, kind)| is_at_risk(name.as_str(), **kind));
    let secrets: String = secrets.map(|(name, _)| format!("\n  {}", past.lost.describe(name.as_str()))).collect();
    (!secrets.is_empty()).then(|| {
        format!(
            "this would overwrite the only copies of secrets. Set each, as shown, or give them up with \
             `--allow new-secrets`:{secrets}"
        )
    })
}

/// Refuses if a node that waits for its wave would change in a value that the rollout changes.
fn skips_waves(snapshot: &Snapshot, resolver: &Resolver, nodes: &NodeDiff, last_whole: u64) -> Result<Option<String>> {
    let Some(rollout) = &snapshot.rollout else { return Ok(None) };
    let mut names = Vec::new();
    for comparison in Comparison::all(snapshot, resolver, nodes) {
        let comparison = comparison?;
        let name = &comparison.after.node.name;
        let waits = rollout.awaited_turn(name).is_some() && comparison.changes_machine();
        let Some(node) = snapshot.inventory().node(name.as_str()).filter(|_| waits) else { continue };
        let changes = comparison.changed_values()?;
        let overlaps = match Comparison::new(snapshot, &snapshot.resolver, node) {
            Ok(spared) => spared.changed_values()?.iter().any(|old| {
                changes.iter().any(|new| new.path.starts_with(&old.path) || old.path.starts_with(&new.path))
            }),
            Err(_) => true,
        };
        if overlaps {
            names.push(name);
        }
    }
    let stage =
        rollout.halted.as_ref().map_or("is still going out in waves".into(), |why| format!("has halted ({why})"));
    Ok((!names.is_empty()).then(|| {
        format!(
            "generation {} {stage}, and this would take its change to {} at once. Undo it with `muster \
             rollback {last_whole}`, go on in waves with --batch, or add `--allow halted`.",
            snapshot.generation,
            fold(names)
        )
    }))
}

/// Refuses if a node would get all that an undone inventory would have changed on it.
fn redoes_undone(
    snapshot: &Snapshot,
    resolver: &Resolver,
    nodes: &NodeDiff,
    undone: &[(u64, Source)],
) -> Result<Option<String>> {
    for (generation, source) in undone {
        let Ok(inventory) = source.parse() else { continue };
        let (earlier, mut names) = (Resolver::new(inventory, snapshot.known_nodes().clone()), Vec::new());
        for comparison in Comparison::all(snapshot, resolver, nodes) {
            let comparison = comparison?;
            let name = &comparison.after.node.name;
            let node = earlier.inventory.node(name.as_str()).filter(|_| comparison.changes_machine());
            let Some(Ok(spared)) = node.map(|node| Comparison::new(snapshot, &earlier, node)) else { continue };
            let (spared, changes) = (spared.changed_values()?, comparison.changed_values()?);
            if !spared.is_empty() && spared.iter().all(|old| changes.contains(old)) {
                names.push(name);
            }
        }
        if !names.is_empty() {
            return Ok(Some(format!(
                "generation {generation} was undone before its waves were over, and this would take its change \
                 to {} at once. Go in waves with --batch, or add `--allow halted`.",
                fold(names)
            )));
        }
    }
    Ok(None)
}

/// The settings that decide which ids a directory's users have.
fn id_settings(inventory: &Inventory) -> Option<BTreeMap<String, String>> {
    let directory = inventory.directory.as_ref()?;
    let options = directory.sssd_options.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    let decides = |key: &str| key.starts_with("ldap_idmap_") || key == "ldap_id_mapping" || key.ends_with("id_number");
    let mut settings: BTreeMap<_, _> = options.filter(|(key, _)| decides(key)).collect();
    if inventory.hosted_directory().is_some() {
        settings.insert("id_mapping".into(), false.to_string());
    }
    if let Some(JoinKind::ActiveDirectory { id_mapping, .. }) = directory.joinable().map(|join| &join.kind) {
        settings.insert("id_mapping".into(), id_mapping.to_string());
    }
    Some(settings)
}

fn remapped(before: &Inventory, after: &Inventory) -> Option<String> {
    let (before, after) = (id_settings(before)?, id_settings(after)?);
    let key = before.keys().chain(after.keys()).find(|key| before.get(*key) != after.get(*key))?;
    Some(format!("the directory's `{key}` would change, and with it every directory user's ids"))
}

fn remade_disks(snapshot: &Snapshot, after: &Resolver, nodes: &NodeDiff) -> Vec<String> {
    let filesystem = |disk: &Disk| disk.fs.or((!disk.adopt).then_some(Filesystem::Xfs));
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for node in after.inventory.nodes.iter().filter(|node| nodes.kept.contains(&node.name)) {
        let disks = after.disks(node);
        let Some(old) = snapshot.inventory().node(node.name.as_str()).filter(|_| !disks.is_empty()) else { continue };
        let (given, old) = snapshot.assigned(old);
        for (path, old) in given.resolver.disks(old) {
            // What is adopted is taken as it is.
            let Some(new) = disks.get(&path).filter(|new| !new.adopt) else { continue };
            let layouts = (!old.adopt).then(|| ("layout", old.layout.to_string(), new.layout.to_string()));
            let filesystems =
                filesystem(&old).zip(filesystem(new)).map(|(old, new)| ("fs", old.to_string(), new.to_string()));
            for (key, old, new) in layouts.into_iter().chain(filesystems).filter(|(_, old, new)| old != new) {
                changes
                    .entry(format!("the `{key}` of {path} would change from {old} to {new}"))
                    .or_default()
                    .push(&node.name);
            }
        }
    }
    changes.into_iter().map(|(change, names)| format!("{change} on {}", fold(names))).collect()
}
