//! Nodes' own accounts in Active Directory and FreeIPA.
//!
//! A failure opens with its cause, where that is known: `DNS`, `reachability`, `TLS`, `clock`, `password` or `rights`.

mod active_directory;
mod discovery;
mod entry;
mod freeipa;
mod ldap;
mod network;
mod refusal;
mod sealed;

use std::net::IpAddr;

use anyhow::{Result, bail};
use muster_inventory::Joinable;
use muster_proto::{ComputerName, DnsName, Secret, spec::Samba};

use self::{active_directory::ActiveDirectory, freeipa::FreeIpa, ldap::Ldap};

pub use network::connect;
pub use refusal::WrongPassword;

pub struct Computer {
    pub name: ComputerName,
    pub fqdn: String,
    /// Stands in the account's `description`. Muster touches only an account that bears its mark.
    pub mark: String,
}

/// A way in that has worked.
#[derive(Clone)]
pub struct Route {
    pub server: DnsName,
    is_sealed: bool,
}

/// A server that has accepted the join account.
pub struct Connection {
    pub route: Route,
    session: Session,
}

enum Session {
    ActiveDirectory(ActiveDirectory),
    FreeIpa(FreeIpa),
}

impl Connection {
    /// Logs in to the first server that works, starting with `favourite` if that is still one of them.
    pub async fn open(
        domain: &DnsName,
        join: &Joinable,
        password: &Secret<String>,
        favourite: Option<&Route>,
    ) -> Result<Self> {
        let mut servers = match join.servers.as_slice() {
            [] if join.is_freeipa() => discovery::servers(&format!("_ldap._tcp.{domain}")).await?,
            [] => discovery::servers(&format!("_ldap._tcp.dc._msdcs.{domain}")).await?,
            listed => listed.to_vec(),
        };
        let favourite = |server: &DnsName| favourite.filter(|route| route.server == *server);
        servers.sort_by_key(|server| favourite(server).is_none());
        let mut failures = Vec::new();
        for server in servers {
            let session = if join.is_freeipa() {
                FreeIpa::open(&server, join, password).await.map(Session::FreeIpa)
            } else {
                let was_sealed = favourite(&server).is_some_and(|route| route.is_sealed);
                let ldap = Ldap::bind(&server, domain, join, password, was_sealed).await;
                ldap.map(|ldap| {
                    Session::ActiveDirectory(ActiveDirectory::new(
                        ldap,
                        &server,
                        domain,
                        join.account.user.as_str(),
                        join.ou(),
                    ))
                })
            };
            match session {
                Err(error) if !error.is::<WrongPassword>() => failures.push(format!("{error:#}")),
                session => {
                    let session = session?;
                    let is_sealed = matches!(&session, Session::ActiveDirectory(domain) if domain.is_sealed());
                    return Ok(Self { route: Route { server, is_sealed }, session });
                }
            }
        }
        bail!("{}", failures.join("; "))
    }

    /// The same for a hosted directory.
    pub async fn open_hosted(
        domain: &DnsName,
        mut servers: Vec<(DnsName, IpAddr)>,
        (ca, password): (&str, &Secret<String>),
        favourite: Option<&Route>,
    ) -> Result<Self> {
        servers.sort_by_key(|(server, _)| favourite.is_none_or(|route| route.server != *server));
        let mut failures = Vec::new();
        for (server, address) in servers {
            match Ldap::bind_at(&server, address, ca, &format!("{}@{domain}", Samba::ADMIN), password).await {
                Ok(ldap) => {
                    let session =
                        Session::ActiveDirectory(ActiveDirectory::new(ldap, &server, domain, Samba::ADMIN, None));
                    return Ok(Self { route: Route { server, is_sealed: false }, session });
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        bail!(
            "{}",
            if failures.is_empty() { "no server of the directory is up yet".into() } else { failures.join("; ") }
        )
    }

    /// Afterwards the account exists, is enabled, and has this password.
    pub async fn prepare(&mut self, computer: &Computer, one_time_password: &str) -> Result<()> {
        match &mut self.session {
            Session::ActiveDirectory(session) => session.prepare(computer, one_time_password).await,
            Session::FreeIpa(session) => session.prepare(computer, one_time_password).await,
        }
    }

    /// An account that is missing, or is not Muster's, needs nothing.
    pub async fn disable(&mut self, computer: &Computer) -> Result<()> {
        match &mut self.session {
            Session::ActiveDirectory(session) => session.disable(computer).await,
            Session::FreeIpa(session) => session.disable(computer).await,
        }
    }

    /// The server's clock, in milliseconds since 1970, if it tells.
    pub async fn time_ms(&mut self) -> Option<i64> {
        match &mut self.session {
            Session::ActiveDirectory(session) => session.time_ms().await,
            Session::FreeIpa(session) => session.time_ms,
        }
    }
}

fn foreign(name: &str) -> anyhow::Error {
    let name = muster_proto::plain_text(name, 300);
    anyhow::anyhow!("{name} exists and is not this node's; Muster leaves it alone. Delete it, or rename the node")
}
