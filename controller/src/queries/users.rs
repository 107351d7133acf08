//! The users of a hosted directory.

use std::time::Duration;

use anyhow::{Result, bail};
use muster_inventory::{HostedDirectory, Inventory, spelling};
use muster_proto::{
    LocalName, NodeName, StepName, nodeset, plain_text,
    spec::Samba,
    v1::{StepState, UserInfo, UserList},
};
use tokio::time::timeout;

use crate::{
    core::{View, observations::Observations},
    failure::bad_input,
    model::{
        DirectoryRow,
        selection::{Chosen, fold},
    },
    rules::status::{Precision, node_status},
};

/// How long a command waits for the servers to follow it.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn hosted(inventory: &Inventory) -> Result<&HostedDirectory> {
    let hosted = inventory.hosted_directory().map(|(_, hosted)| hosted);
    hosted.ok_or_else(|| {
        bad_input("this command is for the users of `directory: {type: hosted}`, and the inventory has none")
    })
}

pub async fn list(view: &View) -> Result<UserList> {
    view.require_here()?;
    let (inventory, now) = (view.inventory(), view.clock.now());
    let (hosted, stored) = (hosted(&inventory)?, view.read().await?.directory().await?);
    let users = stored.accounts.iter().filter(|(_, row)| !row.is_group).map(|(name, row)| {
        let declared = hosted.users.get(name);
        let mut groups = Vec::from_iter(
            declared.iter().flat_map(|user| user.group.iter().chain(&user.groups)).map(ToString::to_string),
        );
        groups.dedup();
        let expires = declared.and_then(|user| user.expires);
        let state = match declared {
            None => "removed",
            Some(_) if row.is_locked => "locked",
            Some(_) if expires.is_some_and(|day| day.end() <= now) => "expired",
            Some(_) => "active",
        };
        UserInfo {
            name: name.to_string(),
            uid: row.id,
            groups,
            state: state.into(),
            expires: expires.map(|day| day.to_string()),
        }
    });
    Ok(UserList { users: users.collect() })
}

/// Each once, in the order in which they were named.
pub fn named(hosted: &HostedDirectory, stored: &DirectoryRow, sets: &[String]) -> Result<Vec<LocalName>> {
    let mut names = indexmap::IndexSet::new();
    for set in sets {
        for name in nodeset::expand(set).map_err(bad_input)? {
            let Some((name, _)) = hosted.users.get_key_value(name.as_str()) else {
                if stored.accounts.get(name.as_str()).is_some_and(|row| !row.is_group) {
                    bail!(bad_input(format!("{name} has been removed from the inventory, and cannot log in")));
                }
                let hint = spelling::hint(&name, hosted.users.keys().map(LocalName::as_str));
                bail!(bad_input(format!("the directory has no user `{}`{hint}", plain_text(&name, 64))));
            };
            names.insert(name.clone());
        }
    }
    if names.is_empty() {
        bail!(bad_input("name at least one user"));
    }
    Ok(names.into_iter().collect())
}

/// The servers that are enrolled and have not applied the accounts as they now are, and whether any is at work on it.
async fn servers_behind(view: &View) -> Result<(Vec<NodeName>, bool)> {
    let (snapshot, step) = (view.snapshot(), StepName::Samba.to_string());
    let (mut behind, mut is_any_busy) = (Vec::new(), false);
    for node in
        hosted(snapshot.inventory())?.servers.iter().filter_map(|it| snapshot.inventory().node(it.node.as_str()))
    {
        let mut observations = Observations::of_one(view, &node.name).await?;
        let Some(observed) = observations.take(view, &node.name).filter(|it| it.row.enrolment.key.is_some()) else {
            continue;
        };
        let (status, diagnosis) = node_status(&snapshot, Chosen { node, is_named: true }, observed, Precision::Exact);
        let line = status.steps.iter().find(|line| line.name == step && line.item == Samba::ACCOUNTS);
        let state = line.filter(|_| diagnosis.is_current).map_or(StepState::Pending, |line| line.state());
        if !state.is_done() {
            behind.push(node.name.clone());
            is_any_busy |= status.online && status.hold.is_none() && !snapshot.paused && state.is_unjudged();
        }
    }
    Ok((behind, is_any_busy))
}

/// Returns once the connected servers have followed a change, or else a note on those that have not.
pub async fn await_servers(view: &View) -> Result<Option<String>> {
    let mut news = view.signals.status.subscribe();
    let follow = async {
        while servers_behind(view).await?.1 {
            news.changed().await?;
        }
        anyhow::Ok(())
    };
    timeout(PATIENCE, follow).await.unwrap_or(Ok(()))?;
    let behind = fold(&servers_behind(view).await?.0);
    Ok((!behind.is_empty())
        .then(|| format!("this is stored, and not yet confirmed by {behind}; see `muster status '{behind}'`")))
}
