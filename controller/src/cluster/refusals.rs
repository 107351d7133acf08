//! What `apply` refuses because it could not be taken back, until the operator allows it by name.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, bail};
use muster_proto::{
    spec::{Disk, Filesystem},
    v1::ApplyRequest,
};

use super::{
    Cluster,
    apply::Roll,
    compute,
    plan::{changes_of, each_change},
    selection::fold,
    world::World,
};
use crate::{
    failure::refusal,
    inventory::{AccountIds, Inventory, JoinKind, Resolver, SecretKind, Source},
};

const EXAMPLES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Allow {
    /// Carry on a change whose waves have halted, or are not over
    Halted,
    /// Change a uid, a gid, `id_mapping`, or a disk's `layout` or `fs`
    Renumbering,
    /// After a restore, give up the secrets' values that only nodes may have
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
pub struct Review {
    refusals: Vec<(Allow, String)>,
    /// It takes the change of the rollout under way to nodes that have been spared it.
    pub carries_rollout: bool,
    /// Every id so far, with the inventory's.
    pub ids: AccountIds,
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

impl Cluster {
    pub(super) async fn review(
        &self,
        world: &Arc<World>,
        source: &Source,
        inventory: &Inventory,
        roll: &Arc<Roll>,
    ) -> Result<Review> {
        let lost = self.lost_secrets(world).await?;
        let mut db = self.store.read().await?;
        let (mut ids, set) = (db.account_ids().await?, db.secret_times().await?);
        let generations = db.generations().await?;
        let last_whole = generations.iter().rfind(|row| !row.is_partial).map_or(0, |row| row.number);
        let mut undone = Vec::new();
        let since_last_change = generations.iter().rev().take_while(|row| row.is_partial || row.repeats.is_some());
        for row in since_last_change.filter(|row| row.is_partial && row.number != world.generation) {
            undone.push((row.number, db.source(row.number).await?));
        }
        // After several halts, going back also changes nodes that wait for their wave, and brings them nothing untried.
        let goes_back =
            world.rollout.is_some() && last_whole > 0 && db.source(last_whole).await?.has_same_content(source);
        drop(db);
        let is_at_risk = |name: &str, kind| {
            let is_made = kind != SecretKind::Supplied && !set.contains_key(name);
            is_made && lost.may_include(name) || world.paused && lost.holders.contains_key(name)
        };
        let secrets = inventory.secrets.iter().filter(|(name, kind)| is_at_risk(name.as_str(), **kind));
        let secrets: Vec<_> = secrets.map(|(name, _)| lost.describe(name.as_str())).collect();

        let (world, inventory, roll) = (world.clone(), inventory.clone(), roll.clone());
        compute(move || {
            let resolver = Resolver::new(inventory.clone(), world.resolver.census.clone());
            ids.update(&AccountIds::of(&world.resolver));
            let mut renumbered = ids.update(&AccountIds::of(&resolver));
            renumbered.extend(remapped(world.inventory(), &inventory));
            renumbered.extend(remade_disks(&world, &resolver, &roll));
            let carried = if goes_back { String::new() } else { carried(&world, &inventory, &roll)? };

            let mut refusals = Vec::new();
            if let Some(rollout) = world.rollout.as_ref().filter(|_| !carried.is_empty()) {
                let stage = rollout
                    .halted
                    .as_ref()
                    .map_or("is still going out in waves".into(), |why| format!("has halted ({why})"));
                let why = format!(
                    "generation {} {stage}, and this would take its change to {carried} at once. Undo it with `muster \
                     rollback {last_whole}`, go on in waves with --batch, or add `--allow halted`.",
                    world.generation
                );
                refusals.push((Allow::Halted, why));
            }
            let is_free = refusals.is_empty() && !goes_back;
            for (generation, source) in undone.iter().filter(|_| is_free) {
                let Ok(halted) = source.parse() else { continue };
                let names = carried_again(&world, &halted, &inventory, &roll)?;
                if !names.is_empty() {
                    let why = format!(
                        "generation {generation} was undone before its waves were over, and this would take its change \
                         to {names} at once. Go in waves with --batch, or add `--allow halted`."
                    );
                    refusals.push((Allow::Halted, why));
                    break;
                }
            }
            if !renumbered.is_empty() {
                let why = format!(
                    "files keep their owners' ids and volumes their form, so nodes cannot follow this:{}\n\
                     To take a user out of a range, leave the range and add `NAME: null`. If it is meant, add \
                     `--allow renumbering`.",
                    listed(&renumbered)
                );
                refusals.push((Allow::Renumbering, why));
            }
            if !secrets.is_empty() {
                let why = format!(
                    "this would overwrite the only copies of secrets. Set each, as shown, or give them up with \
                     `--allow new-secrets`:{}",
                    secrets.iter().map(|secret| format!("\n  {secret}")).collect::<String>()
                );
                refusals.push((Allow::NewSecrets, why));
            }
            Ok(Review { refusals, carries_rollout: !carried.is_empty(), ids })
        })
        .await
    }
}

/// The nodes that wait for their wave, and would change in a value that the rollout changes.
fn carried(world: &World, inventory: &Inventory, roll: &Roll) -> Result<String> {
    let Some(rollout) = &world.rollout else { return Ok(String::new()) };
    let mut names = Vec::new();
    each_change(world, inventory, roll, |node, _, changes| {
        let held_back =
            world.inventory().node(node.name.as_str()).filter(|_| rollout.awaited_turn(&node.name).is_some());
        let overlaps = |node| match changes_of(world, node, &world.resolver) {
            Ok((_, spared)) => spared.iter().any(|old| {
                changes.iter().any(|new| new.path.starts_with(&old.path) || old.path.starts_with(&new.path))
            }),
            Err(_) => true,
        };
        if held_back.is_some_and(overlaps) {
            names.push(node.name.clone());
        }
    })?;
    Ok(fold(&names))
}

/// The nodes that would get all that an undone inventory would have changed on them.
fn carried_again(world: &World, undone: &Inventory, inventory: &Inventory, roll: &Roll) -> Result<String> {
    let (resolver, mut names) = (Resolver::new(undone.clone(), world.resolver.census.clone()), Vec::new());
    each_change(world, inventory, roll, |node, _, changes| {
        let spared = undone.node(node.name.as_str()).and_then(|node| changes_of(world, node, &resolver).ok());
        if spared.is_some_and(|(_, spared)| !spared.is_empty() && spared.iter().all(|old| changes.contains(old))) {
            names.push(node.name.clone());
        }
    })?;
    Ok(fold(&names))
}

/// The settings that decide which ids a directory's users have.
fn id_settings(inventory: &Inventory) -> Option<BTreeMap<String, String>> {
    let directory = inventory.directory.as_ref()?;
    let options = directory.sssd_options.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    let decides = |key: &str| key.starts_with("ldap_idmap_") || key == "ldap_id_mapping" || key.ends_with("id_number");
    let mut settings: BTreeMap<_, _> = options.filter(|(key, _)| decides(key)).collect();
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

fn remade_disks(world: &World, after: &Resolver, roll: &Roll) -> Vec<String> {
    let filesystem = |disk: &Disk| disk.fs.or((!disk.adopt).then_some(Filesystem::Xfs));
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for node in after.inventory.nodes.iter().filter(|node| roll.kept.contains(&node.name)) {
        let disks = after.disks(node);
        let Some(old) = world.inventory().node(node.name.as_str()).filter(|_| !disks.is_empty()) else { continue };
        let (given, old) = world.assigned(old);
        for (path, old) in given.resolver.disks(old) {
            // What is adopted is taken as it is.
            let Some(new) = disks.get(&path).filter(|new| !new.adopt) else { continue };
            let layouts = (!old.adopt).then(|| ("layout", old.layout.to_string(), new.layout.to_string()));
            let filesystems =
                filesystem(&old).zip(filesystem(new)).map(|(old, new)| ("fs", old.to_string(), new.to_string()));
            for (key, old, new) in layouts.into_iter().chain(filesystems).filter(|(_, old, new)| old != new) {
                nodes
                    .entry(format!("the `{key}` of {path} would change from {old} to {new}"))
                    .or_default()
                    .push(&node.name);
            }
        }
    }
    nodes.into_iter().map(|(change, names)| format!("{change} on {}", fold(names))).collect()
}
