//! Logs in to the directory with the join account, without ever locking that account out.

use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use muster_inventory::HostedDirectory;
use muster_proto::{DnsName, Secret, spec::HostedServer, v1::RotationStage};

use crate::{
    core::Core,
    directory::{Connection, Route, WrongPassword},
    failure::refusal,
    identity::digest,
    store::AdvisoryLock,
    words::secret_not_set,
};

/// What earlier logins have shown.
#[derive(Default)]
pub struct Logins {
    /// The digest of an account and password that were refused.
    rejected: Option<Vec<u8>>,
    /// The server that last worked. It is tried first, so that a dead one costs one timeout and not one for each node.
    favourite: Option<Route>,
    /// When every server last failed, and why.
    failure: Option<(Instant, String)>,
}

impl Logins {
    pub async fn log_in(&mut self, core: &Core, asked: Instant) -> Result<Connection> {
        let inventory = core.inventory();
        if let Some((domain, hosted)) = inventory.hosted_directory() {
            self.heed_failure(asked)?;
            let opened = open_hosted(core, domain, hosted, self.favourite.as_ref()).await;
            return self.remember(core, opened);
        }
        let settings = inventory.directory.as_ref().context("the inventory has no directory")?;
        let join = settings.joinable().ok_or_else(|| refusal("nodes have no accounts in an LDAP directory"))?;
        let (user, name) = (&join.account.user, &join.account.secret);
        let _lock = core.store.lock(AdvisoryLock::DirectoryLogin).await?;
        let mut db = core.read().await?;
        let sealed = db.sealed_secret(name).await?.ok_or_else(|| anyhow!(secret_not_set(name)))?;
        let attempt = digest([settings.domain.as_str().as_bytes(), user.as_str().as_bytes(), &sealed]);
        let wrong = || {
            anyhow!(
                "password: the directory refused that of {user}; Muster does not try it again until you run \
                 `muster secret set {name}`"
            )
        };
        if [&self.rejected, &db.cluster().await?.rejected_account].contains(&&Some(attempt.clone())) {
            return Err(wrong());
        }
        drop(db);
        self.heed_failure(asked)?;
        let password = String::from_utf8(core.keys().open_secret(name, &sealed)?).ok();
        let password = password.filter(|text| !text.contains(char::is_control));
        let password = Secret::new(password.ok_or_else(|| anyhow!("password: {name} is not one line of text"))?);
        match Connection::open(&settings.domain, join, &password, self.favourite.as_ref()).await {
            Err(error) if error.is::<WrongPassword>() => {
                tracing::error!("{error}");
                self.rejected = Some(attempt.clone());
                core.commit(move |db| Box::pin(async move { db.set_rejected_account(&attempt).await })).await?;
                Err(wrong())
            }
            opened => self.remember(core, opened),
        }
    }

    /// Those who queued behind a login that failed would each sit through the same timeouts.
    fn heed_failure(&self, asked: Instant) -> Result<()> {
        self.failure.as_ref().filter(|(at, _)| *at > asked).map_or(Ok(()), |(_, why)| Err(anyhow!("{why}")))
    }

    fn remember(&mut self, core: &Core, opened: Result<Connection>) -> Result<Connection> {
        self.favourite = opened.as_ref().ok().map(|connection| connection.route.clone());
        opened.inspect_err(|error| self.failure = Some((core.clock.instant(), format!("{error:#}"))))
    }
}

async fn open_hosted(
    core: &Core,
    domain: &DnsName,
    hosted: &HostedDirectory,
    favourite: Option<&Route>,
) -> Result<Connection> {
    let (stored, snapshot) = (core.read().await?.domain().await?, core.snapshot());
    let holders = hosted.servers.iter().filter(|server| stored.holders.contains(&server.node));
    let address =
        |server: &HostedServer| snapshot.known_nodes().address(snapshot.inventory().node(server.node.as_str())?);
    let servers: Vec<_> = holders.filter_map(|server| Some((server.dns_name.clone(), address(server)?))).collect();
    let (keys, serial) = (&snapshot.keys, snapshot.keys.key_serial());
    let open = async |serial| {
        let password = Secret::new(keys.directory_admin_password(domain, &stored.founding, serial)?);
        Connection::open_hosted(domain, servers.clone(), (&keys.directory_ca(domain, serial)?, &password), favourite)
            .await
    };
    match open(serial).await {
        // The servers may still have the last certificate and password.
        Err(error) if keys.stage() == RotationStage::Issuing => open(serial - 1).await.map_err(|_| error),
        opened => opened,
    }
}
