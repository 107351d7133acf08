//! A file that the node fetches from a URL, or an archive that it unpacks into a directory.

use std::collections::BTreeSet;

use anyhow::Result;
use muster_proto::{
    Mode, StepName,
    spec::{Download, File},
};

use super::{Note, owner, unpacking::Unpacking};
use crate::{
    engine::Key,
    host::{Access, Found},
    plan::{Context, Plan, parent},
    state::{Installed, Ledger},
    steps::fingerprint,
};

/// Changes whenever another version is put in place.
pub fn installed(context: &Context, path: &str) -> String {
    match Note::of(context, &Key::new(StepName::Files, path)) {
        Some(Note::Download { fingerprint, .. }) => fingerprint,
        _ => String::new(),
    }
}

pub fn plan(plan: &mut Plan, path: &str, file: &File, download: &Download) -> Result<()> {
    let (context, key) = (plan.context, plan.key.clone());
    let default_mode = if download.unpack { 0o755 } else { Mode::PUBLIC_FILE.bits() };
    let access = Access { mode: file.mode.map_or(default_mode, |mode| mode.bits()), owner: owner(plan.host, file)? };
    let wanted = fingerprint(&serde_json::to_string(&(&download.sha256, download.strip, access))?);
    let is_same = installed(context, path) == wanted;
    let before = context.ledger.installed(path)?;
    if plan.note().is_some() {
        // What the members replaced stays in the ledger, and this item gives it back itself.
        context.ledger.read(|records| records.files_of(&key)).iter().for_each(|replaced| plan.keep(replaced, false));
    }
    let drifted = if is_same { drifted(context, path, &before) } else { BTreeSet::new() };
    let description = match drifted.first() {
        None if is_same => return Ok(()),
        None if download.unpack => format!("fetch {} and unpack it in {path}", download.url),
        None => format!("fetch {} as {path}", download.url),
        Some(first) if drifted.len() == 1 => format!("repair {first}"),
        Some(first) => format!("repair {first} and {} more", drifted.len() - 1),
    };
    let (path, download, sets_directory) =
        (path.to_owned(), download.clone(), file.mode.is_some() || file.owner.is_some() || file.group.is_some());
    plan.keep(&path, true);
    plan.call(description, move |context| {
        let Context { host, ledger, desired, cancellation, .. } = context;
        let remember = |fingerprint: &str| {
            let note = Note::Download { is_unpacked: download.unpack, fingerprint: fingerprint.into() };
            let note = serde_json::to_string(&note)?;
            ledger.change(|records| records.set_note(&key, Some(note)))
        };
        if Note::of(context, &key).is_none() {
            remember("")?;
        }
        let (proxy, kept) = (desired.spec.proxy.as_ref(), Ledger::download_path(&path));
        let fetched = host.download(&download, proxy, &kept, &|| cancellation.is_cancelled())?;
        let only = is_same.then_some(drifted);
        let unpacking = Unpacking::survey(context, &key, &download, access, fetched, before)?;
        // Until here nothing has changed. From here, a crash must lead to a whole new attempt.
        if !is_same {
            remember("")?;
        }
        unpacking.install(only.as_ref(), sets_directory)?;
        remember(&wanted)
    });
    Ok(())
}

fn drifted(context: &Context, path: &str, installed: &Installed) -> BTreeSet<String> {
    let mut drifted = BTreeSet::new();
    let directories = installed.directories.iter().map(|directory| (directory, Some(Found::Directory)));
    for (member, written) in installed.members.iter().map(|(member, found)| (member, found.clone())).chain(directories)
    {
        let is_anothers = member != path && context.desired.spec.files.contains_key(member.as_str());
        // The directory itself may be a link that was there before.
        let is_in_place = || match member == path && written == Some(Found::Directory) {
            true => context.host.directory(path).is_ok_and(|found| found.is_some()),
            false => written.is_some() && context.host.look_at(member).is_ok_and(|found| found == written),
        };
        drifted.extend((!is_anothers && !is_in_place()).then(|| member.clone()));
    }
    drifted
}

pub fn plan_release(plan: &mut Plan, path: &str) -> Result<()> {
    let (key, installed) = (plan.key.clone(), plan.context.ledger.installed(path)?);
    plan.context.ledger.read(|records| records.files_of(&key)).iter().for_each(|replaced| plan.keep(replaced, false));
    plan.call(format!("remove what was fetched to {path}"), move |context| {
        super::unpacking::remove(context, &key, &installed, &Installed::default())?;
        context.ledger.forget_download(&key.item)
    });
    plan.remove_scaffold(parent(path));
    Ok(())
}
