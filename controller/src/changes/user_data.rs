//! Hands out user data, and remembers that its tokens have left the controller.

use anyhow::{Context, Result, bail};
use muster_inventory::{Pool, user_data};
use muster_proto::v1::{Selection, UserData};

use crate::{
    audit::{Actor, EventKind},
    core::{Core, View},
    failure::bad_input,
    model::selection::{Selected, fold},
    words::NAME_ONE,
};

/// Renders each as it is asked for, since a large cluster's user data runs to hundreds of megabytes.
pub async fn user_data(
    core: &Core,
    actor: &Actor,
    selection: &Selection,
) -> Result<impl Iterator<Item = Result<UserData>> + Send + use<>> {
    core.require_here()?;
    let snapshot = core.snapshot();
    snapshot.require_readable()?;
    let inventory = snapshot.inventory().clone();
    let selected = Selected::new(&inventory, selection)?;
    if let Some((node, pool)) = selected
        .nodes
        .iter()
        .find_map(|chosen| Some((chosen.node, chosen.node.pool.as_ref().filter(|_| chosen.is_named)?)))
    {
        let command = match pool.has_token() {
            true => format!("user-data {}", pool.name),
            false => format!("claim {} --out DIR", node.name),
        };
        bail!(bad_input(format!("{} belongs to a pool; use `muster {command}`", node.name)));
    } else if let Some(pool) = selected.named_pools().find(|pool| !pool.has_token()) {
        bail!(bad_input(format!("the pool {} has no token; use `muster claim NAMES --out DIR`", pool.name)));
    }
    let mut seeds = Vec::new();
    let mut db = core.read().await?;
    let pools: Vec<_> = Pool::with_tokens(selected.pools.iter().copied()).cloned().collect();
    for name in selected.names(|chosen| chosen.node.pool.is_none()).into_iter().chain(pools) {
        let needs_reset = db.node(&name).await?.zip(inventory.node(name.as_str())).is_some_and(|(row, node)| {
            let is_lapsed =
                || row.enrolment.unusable(&snapshot.resolver.access(node).enrol, core.clock.now()).is_some();
            row.enrolment.revoked_at.is_some() || row.enrolment.key.is_none() && is_lapsed()
        });
        seeds.push((db.token_seed(&name).await?.context("the inventory is being applied")?, name, needs_reset));
        // SQLite's calls do not yield.
        tokio::task::consume_budget().await;
    }
    drop(db);
    let names: Vec<_> = seeds.iter().map(|(_, name, _)| name.clone()).collect();
    if selection.is_single && names.len() != 1 {
        bail!(bad_input(NAME_ONE));
    }
    let event = actor.event(EventKind::UserData, fold(&names), "");
    let write = core.commit(move |db| {
        Box::pin(async move {
            for name in &names {
                db.mark_printed(name).await?;
            }
            db.record(&event).await
        })
    });
    write.await?;
    let view = core.view.clone();
    Ok(seeds.into_iter().map(move |(seed, name, needs_reset)| {
        Ok(UserData {
            text: user_data::render(&inventory, &name, &view.keys().credentials(&name, &seed)?)?,
            name: name.to_string(),
            needs_reset,
        })
    }))
}

/// It holds nothing secret, so it is not recorded.
pub fn for_image(view: &View, roles: &[String]) -> Result<UserData> {
    view.require_here()?;
    let snapshot = view.snapshot();
    snapshot.require_readable()?;
    let (name, text) = user_data::bake(&snapshot.resolver, roles, view.keys().root.certificate())?;
    Ok(UserData { name: name.to_string(), text, needs_reset: false })
}
