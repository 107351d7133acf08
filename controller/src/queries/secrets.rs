//! What is known about secrets. No value leaves here for an operator.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use muster_inventory::{Inventory, SecretKind};
use muster_proto::{
    NodeName, SecretName, plain_text,
    v1::{Exposure, SecretInfo, SecretList, SecretValue},
};

use crate::{
    core::View,
    failure::bad_input,
    model::{Snapshot, selection::fold},
    rules::{host_keys::Owners, lost_secrets::LostSecrets},
    store::Holding,
    threads::heavy,
    words,
};

const MAX_BYTES: usize = 1 << 20;

pub async fn list(view: &View) -> Result<SecretList> {
    let mut db = view.read().await?;
    let (times, exposed) = (db.secret_times().await?, db.holders(Holding::Exposed).await?);
    let in_old_state = db.secrets_in_old_state().await?;
    let info = |(name, kind): (&SecretName, &SecretKind)| {
        let changed_at = times.get(name.as_str()).copied().map(words::timestamp);
        let exposed_to = fold(exposed.get(name.as_str()).into_iter().flatten());
        SecretInfo {
            name: name.to_string(),
            kind: kind.word().into(),
            set: changed_at.is_some(),
            changed_at,
            exposed_to,
            in_old_state: in_old_state.contains(name.as_str()),
        }
    };
    Ok(SecretList { secrets: view.inventory().secrets.iter().map(info).collect() })
}

pub async fn stored_value(view: &View, name: &SecretName) -> Result<Option<Vec<u8>>> {
    Ok(view.read().await?.sealed_secret(name).await?.and_then(|sealed| view.keys().open_secret(name, &sealed).ok()))
}

pub fn check_value(inventory: &Inventory, name: &SecretName, value: &[u8]) -> Result<()> {
    // The directory would take it for a wrong password, and may lock the account.
    if inventory.directory_password() == Some(name) && value.iter().any(|byte| b"\0\r\n".contains(byte)) {
        bail!(bad_input(format!("{name} is the directory's password, and must be a single line of UTF-8 text")));
    }
    match value.len() {
        0 => bail!(bad_input(format!("the value for {name} is empty"))),
        1..=MAX_BYTES => Ok(()),
        _ => bail!(bad_input(format!("the value for {name} is larger than {} MiB", MAX_BYTES >> 20))),
    }
}

/// Those of the values that came with an inventory which differ from the stored ones.
pub async fn new_values<'a>(
    view: &View,
    inventory: &Inventory,
    sent: &'a [SecretValue],
) -> Result<BTreeMap<SecretName, &'a [u8]>> {
    let mut new = BTreeMap::new();
    for SecretValue { name, value } in sent {
        let Some((name, _)) = inventory.secret_sources.get_key_value(name.as_str()) else {
            bail!(bad_input(format!("the inventory gives the secret `{}` no `env` or `file`", plain_text(name, 128))));
        };
        check_value(inventory, name, value)?;
        if stored_value(view, name).await?.as_ref() != Some(value) {
            new.insert(name.clone(), &value[..]);
        }
    }
    Ok(new)
}

/// Those that an operator has yet to supply.
pub async fn unset_secrets(view: &View, inventory: &Inventory) -> Result<Vec<String>> {
    let set = view.read().await?.secret_times().await?;
    let supplied = inventory.secrets.iter().filter(|(_, kind)| **kind == SecretKind::Supplied);
    Ok(supplied.map(|(name, _)| name.to_string()).filter(|name| !set.contains_key(name)).collect())
}

pub async fn lost_secrets(view: &View, snapshot: &Snapshot) -> Result<LostSecrets> {
    let Some((_, restored_at)) = snapshot.lost_time.filter(|_| snapshot.secrets_in_doubt) else {
        return Ok(LostSecrets::default());
    };
    let mut db = view.read().await?;
    let mut holders = db.holders(Holding::Lost).await?;
    holders.values_mut().for_each(|names| names.sort());
    Ok(LostSecrets { holders, may_be_more: snapshot.paused || db.is_any_node_unheard_since(restored_at).await? })
}

/// The nodes that were revoked again after a restore, and may have the value of a secret that it lost. Which value they
/// had is lost too, so it is any that had the backup's, or all if the backup has none.
pub async fn may_have_lost_value(
    view: &View,
    snapshot: &Snapshot,
    secret: &SecretName,
    has_value: bool,
) -> Result<Vec<NodeName>> {
    let lost = lost_secrets(view, snapshot).await?;
    let is_lost = lost.holders.contains_key(secret.as_str()) || !has_value && lost.may_be_more;
    let Some((_, restored_at)) = snapshot.lost_time.filter(|_| is_lost) else { return Ok(Vec::new()) };
    let mut db = view.read().await?;
    let exposed = db.holders(Holding::Exposed).await?.remove(secret.as_str()).unwrap_or_default();
    let revoked = db.nodes().await?.into_iter().filter(|row| row.enrolment.revoked_at >= Some(restored_at));
    Ok(revoked.map(|row| row.name).filter(|name| !has_value || exposed.contains(name)).collect())
}

/// The secrets that these nodes' specs name, for those that are enrolled. They count as given when the trust in a node
/// ends, since a restored or upgraded state does not know all that was.
pub async fn presumed_given(
    view: &View,
    snapshot: &Snapshot,
    names: &[NodeName],
) -> Result<Vec<(NodeName, BTreeSet<String>)>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let mut db = view.read().await?;
    let (set, rows) = (db.secret_times().await?, db.nodes().await?);
    drop(db);
    Ok(heavy(|| {
        let secrets_of = |name: NodeName| {
            let spec = snapshot.resolve_assigned(snapshot.inventory().node(name.as_str())?).ok()?.spec;
            let secrets = spec.secrets().into_iter().map(ToString::to_string);
            Some((name, secrets.filter(|secret| set.contains_key(secret)).collect()))
        };
        let names: BTreeSet<_> = names.iter().collect();
        let enrolled = rows.into_iter().filter(|row| row.enrolment.key.is_some() && names.contains(&row.name));
        enrolled.map(|row| row.name).filter_map(secrets_of).collect()
    }))
}

/// What these nodes still know, now that they are not trusted. `snapshot` is from when they were.
pub async fn exposure(view: &View, snapshot: &Snapshot, names: &[NodeName]) -> Result<Exposure> {
    let holders = view.read().await?.holders(Holding::Exposed).await?;
    Ok(heavy(|| {
        let shared_host_keys = fold(&Owners::of(snapshot, names).sharers(snapshot));
        let names: BTreeSet<_> = names.iter().collect();
        let exposed = holders.into_iter().filter(|(_, holders)| holders.iter().any(|name| names.contains(name)));
        Exposure { secrets: exposed.map(|(secret, _)| secret).collect(), shared_host_keys }
    }))
}
