//! Locks the users of a hosted directory, and gives out their passwords.

use std::sync::Arc;

use anyhow::{Context, Result};
use muster_proto::{
    LocalName, nodeset,
    v1::{FirstPassword, LockUsersRequest, LockedUsers, UserPasswords, UserPasswordsRequest},
};

use super::stopped_note;
use crate::{
    audit::{Actor, EventKind},
    core::Core,
    model::{AccountRow, DirectoryRow},
    queries::users::{await_servers, hosted, named},
};

fn folded(names: &[LocalName]) -> String {
    nodeset::fold(names.iter().map(LocalName::as_str))
}

async fn select(core: &Core, sets: &[String]) -> Result<(Vec<LocalName>, DirectoryRow)> {
    core.snapshot().require_readable()?;
    let stored = core.read().await?.directory().await?;
    Ok((named(hosted(&core.inventory())?, &stored, sets)?, stored))
}

/// `edit` is given the new serial. Also returns notes for the operator.
async fn change(
    core: &Arc<Core>,
    (actor, kind): (Actor, EventKind),
    sets: Vec<String>,
    edit: impl Fn(&mut AccountRow, i64) + Send + 'static,
) -> Result<(Vec<LocalName>, DirectoryRow, Vec<String>)> {
    let store = core.exclusively(move |core| async move {
        let (names, before) = select(&core, &sets).await?;
        let mut after = before.clone();
        after.raise_serial(core.clock.now_ms());
        for name in &names {
            edit(after.accounts.get_mut(name).context("a user has no row")?, after.serial);
        }
        let event = actor.event(kind, folded(&names), "");
        let write = core.commit(move |db| {
            Box::pin(async move {
                db.put_directory_accounts(&before, &after).await?;
                db.record(&event).await?;
                Ok((names, after))
            })
        });
        write.await
    });
    let (names, stored) = store.await?;
    let note = match stopped_note(core).await {
        Some(note) => Some(note),
        // The change is stored, so a failure here must not pass for its own.
        None => await_servers(core).await.unwrap_or_else(|error| Some(format!("ask the servers: {error:#}"))),
    };
    Ok((names, stored, note.into_iter().collect()))
}

pub async fn lock(
    core: &Arc<Core>,
    actor: Actor,
    LockUsersRequest { sets, lock }: LockUsersRequest,
) -> Result<LockedUsers> {
    let kind = if lock { EventKind::UserLock } else { EventKind::UserUnlock };
    let edit = move |row: &mut AccountRow, serial| (row.is_locked, row.lock_serial) = (lock, serial);
    let (names, _, notes) = change(core, (actor, kind), sets, edit).await?;
    Ok(LockedUsers { users: folded(&names), notes })
}

pub async fn passwords(core: &Arc<Core>, actor: Actor, request: UserPasswordsRequest) -> Result<UserPasswords> {
    let (names, stored, notes) = if request.reset {
        change(core, (actor, EventKind::UserReset), request.sets, |row, serial| row.password_serial = serial).await?
    } else {
        core.require_here()?;
        let (names, stored) = select(core, &request.sets).await?;
        core.record(actor.event(EventKind::UserPassword, folded(&names), "")).await?;
        (names, stored, Vec::new())
    };
    let password = |name: &LocalName| {
        let serial = stored.accounts.get(name).context("a user has no row")?.password_serial;
        Ok(FirstPassword { name: name.to_string(), password: core.keys().first_password(name, serial)?, serial })
    };
    Ok(UserPasswords { users: names.iter().map(password).collect::<Result<_>>()?, notes })
}
