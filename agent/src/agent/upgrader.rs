//! Takes up another agent, from the controller or from a package, while the steps and the link go on.

use std::{future, time::Duration};

use anyhow::Result;
use muster_proto::v1::{AgentOffer, AgentProgram};
use tokio::task::JoinHandle;

use crate::{
    host::Host,
    link::{Session, Trouble},
    state::{Attempt, Store},
    upgrade,
};

const RETRY: Duration = Duration::from_secs(10);
/// The package's scripts leave this, in place of a restart, when it is the agent that runs them.
const RESTART_REQUEST: &str = "/run/muster-agent.restart";

pub struct Upgrader {
    host: Host,
    store: Store,
    /// Absent where the agent does not upgrade itself.
    pub program: Option<AgentProgram>,
    session: Option<Session>,
    offer: Option<AgentOffer>,
    download: Option<JoinHandle<Result<()>>>,
}

impl Upgrader {
    pub fn new(host: &Host, store: &Store, once: bool) -> Self {
        let program = (!once && !host.is_sandbox()).then(|| upgrade::running_program(store));
        let program = program.and_then(|found| found.inspect_err(|error| tracing::warn!("{error:#}")).ok());
        Self { host: host.clone(), store: store.clone(), program, session: None, offer: None, download: None }
    }

    /// An offer lasts only as long as the session that made it.
    pub fn set_session(&mut self, session: Option<Session>) {
        self.consider(None);
        self.session = session;
    }

    pub fn consider(&mut self, offer: Option<&AgentOffer>) {
        let offer = offer.filter(|offer| self.program.as_ref().is_some_and(|own| upgrade::is_worth_trying(own, offer)));
        if offer != self.offer.as_ref() {
            self.download.take().inspect(JoinHandle::abort);
            self.offer = offer.cloned();
            self.start_download(Duration::ZERO);
        }
    }

    fn start_download(&mut self, delay: Duration) {
        let Some((session, offer)) = self.session.clone().zip(self.offer.clone()) else { return };
        let fetch = upgrade::fetch(self.host.clone(), session, offer);
        self.download = Some(tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            fetch.await
        }));
    }

    /// Waits for a download to end. Nothing is lost if this is cancelled.
    pub async fn finish_download(&mut self) {
        let Some(download) = &mut self.download else { return future::pending().await };
        let result = download.await.map_err(Into::into).flatten();
        self.download = None;
        let Err(error) = result else { return };
        tracing::warn!("fetch the new agent: {error:#}");
        if error.is::<Trouble>() {
            return self.start_download(RETRY);
        }
        if let Some((offer, program)) = self.offer.take().zip(self.program.as_mut()) {
            (program.failure, program.failed_offer) = (format!("{error:#}"), Some(offer.clone()));
            // On a full disk, the report is the only record.
            let _ = self.store.save_upgrade(Some(&Attempt::new(&offer, false, &program.failure)));
        }
    }

    /// An agent on trial leaves the request for later, since its end would count as a failure.
    pub fn take_restart_request(&self) -> bool {
        if self.program.as_ref().is_none_or(|own| own.on_trial) || !self.host.exists(RESTART_REQUEST) {
            return false;
        }
        // With the request still there, every next agent would end too.
        match self.host.remove(RESTART_REQUEST) {
            Ok(()) => {
                tracing::info!("ending, since the agent's package has changed");
                true
            }
            Err(error) => {
                tracing::warn!("{error:#}");
                false
            }
        }
    }

    /// The offer whose program is on disk.
    pub fn fetched(&self) -> Option<&AgentOffer> {
        self.offer.as_ref().filter(|_| self.download.is_none())
    }
}
