//! What a daemon does for nodes: enrolment, their streams, and their way into the directory.

mod after_restore;
mod assignment;
pub mod callers;
mod directory_servers;
mod enrol;
mod following;
pub mod pace;
pub mod reports;
mod session;
pub mod tpm;
mod transfers;
mod updates;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
pub use callers::{Caller, authorise};
pub use directory_servers::{claim_domain, first_passwords};
pub use enrol::{enrol, renew};
use muster_proto::{
    lock,
    v1::{JoinTicket, Part},
};
pub use session::Session;
use tokio::sync::{Semaphore, mpsc};
use tonic::Status;

use self::{
    after_restore::Stamps,
    pace::{Busy, Pace},
    transfers::Transfers,
};
use crate::{computer_accounts::ComputerAccounts, core::Core, failure::refusal, threads::heavy};

/// A change wakes every stream. The rest wait in line, where they hold no memory and delay no other task.
const UPDATES_AT_ONCE: usize = 8;
/// Unpacked, a long report takes more memory than its stream does. These share a commit.
const LONG_REPORTS_AT_ONCE: usize = 32;

pub struct Nodes {
    pub core: Arc<Core>,
    accounts: Arc<ComputerAccounts>,
    certificate_lifetime: Duration,
    stamps: Stamps,
    update_turns: Semaphore,
    report_turns: Semaphore,
    transfers: Transfers,
    /// Apart, so that the calls of a machine with a copy of a node's key cannot make that node's stream seem dead.
    stream_pace: Pace,
    call_pace: Pace,
    join_pace: Pace,
    joining: Busy,
}

impl Nodes {
    pub fn new(core: Arc<Core>, accounts: Arc<ComputerAccounts>, certificate_lifetime: Duration) -> Self {
        let (stamps, transfers, joining) = Default::default();
        let [stream_pace, call_pace, join_pace] =
            [pace::BURST, pace::BURST, pace::BURST_OF_JOINS].map(|burst| Pace::new(burst, core.clock.clone()));
        let [update_turns, report_turns] = [UPDATES_AT_ONCE, LONG_REPORTS_AT_ONCE].map(Semaphore::new);
        Self {
            core,
            accounts,
            certificate_lifetime,
            stamps,
            update_turns,
            report_turns,
            transfers,
            stream_pace,
            call_pace,
            join_pace,
            joining,
        }
    }

    /// Returns once the caller is within its limit on calls.
    pub async fn pay(&self, caller: &Caller, cost: Duration) {
        self.call_pace.pay(caller.certificate.key, cost).await;
    }

    /// They end early if the caller's stream does, as it does at a revocation.
    pub async fn parts_to_fetch(&self, caller: &Caller) -> Result<mpsc::Receiver<Part>> {
        authorise(&self.core, caller).await?;
        let live = self.core.presence.live(caller.name()).filter(|live| live.key == caller.certificate.key);
        let parts = live.and_then(|live| lock(&live.parts_to_fetch).take());
        Ok(parts.ok_or_else(|| Status::not_found("no update has announced parts to this node"))?)
    }

    pub async fn prepare_join(&self, caller: &Caller) -> Result<JoinTicket> {
        // Joins wait for the directory in a few slots, which one node must not fill.
        let _only_one = self.joining.begin(caller.certificate.key).await;
        self.join_pace.pay(caller.certificate.key, pace::JOIN).await;
        authorise(&self.core, caller).await?;
        let (snapshot, name) = (self.core.snapshot(), caller.name());
        let node = snapshot.inventory().node(name.as_str()).context("the inventory is being applied")?;
        if heavy(|| snapshot.resolve_assigned(node))?.spec.directory.is_none() {
            bail!(refusal(format!("no role of {name} joins the directory")));
        }
        // That would overwrite the account with which it serves.
        if snapshot.inventory().serves_directory(name) {
            bail!(refusal(format!("{name} is a server of the directory, and needs no other account")));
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
