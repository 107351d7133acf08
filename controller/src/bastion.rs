//! The way to a deployed controller, as an operator's state directory has it, and keeping that up to date.

use anyhow::{Context, Result, bail};
use muster_proto::v1::BastionAccess;

use crate::{
    core::Core,
    failure::bad_input,
    queries::bastion::{access, destination},
    state::{Bastion, Lock, Reached, StateDir, reach_directory},
};

/// `None` unless the controller was deployed from this directory, or `connect` has filled it.
pub async fn open(state: &StateDir) -> Result<Option<(Bastion, Lock)>> {
    let Ok(Reached::Files(lock)) = reach_directory(state).await else { return Ok(None) };
    let bastion = Bastion::load(state)?;
    if bastion.access.is_some() {
        return Ok(Some((bastion, lock)));
    }
    // A deployment that was cut short has left its database, frozen.
    let Some(core) = async { Core::open(state.holds_state().ok()?.then_some(state.path())?).await.ok() }.await else {
        return Ok(None);
    };
    let frozen = async {
        let node = core.snapshot().moved.clone()?.node;
        let first_boot_keys = destination(&core, &node).await.ok()?.first_boot_keys;
        Some(Bastion { node, access: Some(access(&core).ok()?), first_boot_keys, ..bastion })
    };
    let frozen = frozen.await;
    core.close().await;
    Ok(frozen.map(|bastion| (bastion, lock)))
}

/// Stores what `fetch` gives, if the directory leads to that cluster. Returns whether it does.
pub async fn refresh(state: &StateDir, fetch: impl AsyncFnOnce() -> Result<BastionAccess>) -> Result<bool> {
    // `fetch` may need the lock.
    if open(state).await?.is_none() {
        return Ok(false);
    }
    let new = fetch().await?;
    let is_same =
        |(bastion, _): &(Bastion, Lock)| bastion.access.as_ref().is_some_and(|it| it.cluster_id == new.cluster_id);
    let Some((bastion, lock)) = open(state).await?.filter(is_same) else { return Ok(false) };
    let port =
        |access: &BastionAccess| access.nodes.iter().find(|node| node.name == bastion.node).map(|it| it.ssh_port);
    let ssh_port = bastion.ssh_port.filter(|_| bastion.access.as_ref().and_then(port) == port(&new));
    Bastion { access: Some(new), ssh_port, ..bastion }.store(&lock).map(|()| true)
}

/// As `refresh`, but it also fills a new directory.
pub async fn connect(state: &StateDir, node: &str, address: Option<String>, access: BastionAccess) -> Result<()> {
    if access.nodes.iter().all(|known| known.name != node) {
        bail!(bad_input(format!("{} is not in `controller.addresses`", muster_proto::plain_text(node, 80))));
    }
    let (bastion, lock) = if refresh(state, async || Ok(access.clone())).await? {
        open(state).await?.context("the state directory has changed meanwhile")?
    } else {
        state.make_for_bastion()?;
        let lock = state.try_lock()?.context("another muster has the state directory open")?;
        (Bastion { access: Some(access), ..Bastion::default() }, lock)
    };
    let address = address.or(bastion.address.clone().filter(|_| bastion.node == node));
    Bastion { node: node.into(), address, ..bastion }.store(&lock)
}
