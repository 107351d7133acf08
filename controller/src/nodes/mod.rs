//! What a daemon does for nodes: enrolment, their streams, and their way into the directory.

mod after_restore;
mod assignment;
mod callers;
mod enrol;
pub mod reports;
mod session;
mod updates;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
pub use callers::{Caller, authorise};
pub use enrol::{enrol, renew};
use muster_proto::v1::JoinTicket;
pub use session::Session;

use self::after_restore::Stamps;
use crate::{computer_accounts::ComputerAccounts, core::Core, failure::refusal};

pub struct Nodes {
    pub core: Arc<Core>,
    accounts: Arc<ComputerAccounts>,
    certificate_lifetime: Duration,
    stamps: Stamps,
}

impl Nodes {
    pub fn new(core: Arc<Core>, accounts: Arc<ComputerAccounts>, certificate_lifetime: Duration) -> Self {
        Self { core, accounts, certificate_lifetime, stamps: Stamps::default() }
    }

    pub async fn prepare_join(&self, caller: &Caller) -> Result<JoinTicket> {
        authorise(&self.core, caller).await?;
        let (snapshot, name) = (self.core.snapshot(), caller.name());
        let node = snapshot.inventory().node(name.as_str()).context("the inventory is being applied")?;
        if snapshot.resolve_assigned(node)?.spec.directory.is_none() {
            bail!(refusal(format!("no role of {name} joins the directory")));
        }
        let certificate = caller.certificate.clone();
        let note = self.core.commit(move |db| {
            Box::pin(async move {
                callers::held_row(db, &certificate.name, &certificate.key).await?;
                db.note_computer_account(&certificate.name).await
            })
        });
        self.accounts.prepare(name, note).await
    }
}
