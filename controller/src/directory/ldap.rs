//! The few LDAP operations that Muster needs of a domain controller, over TLS or sealed with Kerberos.

use std::{collections::HashSet, fmt::Display, net::IpAddr};

use anyhow::{Result, anyhow, bail};
use ldap3::{LdapConnAsync, LdapConnSettings, Mod, Scope, SearchEntry, StdStream};
use muster_inventory::Joinable;
use muster_proto::{DnsName, Secret};
use tokio::time::timeout;

use super::{
    entry::{Attribute, Entry, Reply},
    network::{self, CALL_TIMEOUT},
    refusal::Refusal,
    sealed::Sealed,
};

const INVALID_CREDENTIALS: u32 = 49;

pub enum Ldap {
    Tls(ldap3::Ldap),
    Sealed(Sealed),
}

impl Ldap {
    /// With a `ca_file` only TLS will do, so that nobody on the path can force the other way. Without one, a server
    /// that `was_sealed` is spared the attempt, which a firewall may answer with silence.
    pub async fn bind(
        server: &DnsName,
        domain: &DnsName,
        join: &Joinable,
        password: &Secret<String>,
        was_sealed: bool,
    ) -> Result<Self> {
        let sealed = async || Sealed::log_in(server, domain, &join.account, password).await.map(Self::Sealed);
        if was_sealed && join.ca.is_none() {
            return sealed().await;
        }
        let mut ldap = match handshake(server, server, join.ca.as_deref()).await {
            Ok(ldap) => ldap,
            Err(error) if join.ca.is_some() => return Err(error),
            Err(_) => return sealed().await,
        };
        let user = join.account.user.as_str();
        let user = if user.contains(['@', '\\', '=']) { user.to_owned() } else { format!("{user}@{domain}") };
        let bound = ldap.with_timeout(CALL_TIMEOUT).simple_bind(&user, password.expose()).await;
        match bound.map_err(|error| anyhow!("reachability: {server} did not answer the bind ({error})"))? {
            result if result.rc == 0 => Ok(Self::Tls(ldap)),
            result if result.rc == INVALID_CREDENTIALS => {
                Err(Refusal::of_bind(&result.text).error(server, &join.account, &result.text))
            }
            result => bail!("bind to {server}: {result}"),
        }
    }

    /// For a hosted directory, whose servers the controller knows by their addresses.
    pub async fn bind_at(
        server: &DnsName,
        address: IpAddr,
        ca: &str,
        user: &str,
        password: &Secret<String>,
    ) -> Result<Self> {
        let mut ldap = handshake(server, &address, Some(ca)).await?;
        let bound = ldap.with_timeout(CALL_TIMEOUT).simple_bind(user, password.expose()).await;
        match bound.map_err(|error| anyhow!("reachability: {server} did not answer the bind ({error})"))?.rc {
            0 => Ok(Self::Tls(ldap)),
            code => bail!("password: {server} does not accept {user}, which its agent keeps up (LDAP error {code})"),
        }
    }

    /// The first match below `base`. An empty base stands for the server's own entry.
    pub async fn find(&mut self, base: &str, filter: &str, attributes: &[&str]) -> Result<Option<Entry>> {
        let ldap = match self {
            Self::Tls(ldap) => ldap.with_timeout(CALL_TIMEOUT),
            Self::Sealed(sealed) => return sealed.find(base, filter, attributes).await,
        };
        let scope = if base.is_empty() { Scope::Base } else { Scope::Subtree };
        let found = ldap.search(base, scope, filter, attributes).await.and_then(ldap3::SearchResult::success);
        let (entries, _) = found.map_err(|error| anyhow!("{error}"))?;
        Ok(entries.into_iter().find(|entry| !entry.is_ref()).map(SearchEntry::construct).map(|entry| Entry {
            dn: entry.dn,
            attributes: (entry.attrs.into_iter())
                .flat_map(|(name, values)| values.into_iter().map(move |value| (name.clone(), value)))
                .collect(),
        }))
    }

    pub async fn add(&mut self, dn: &str, attributes: Vec<Attribute>) -> Result<Reply> {
        match self {
            Self::Tls(ldap) => reply(ldap.with_timeout(CALL_TIMEOUT).add(dn, sets(attributes).collect()).await),
            Self::Sealed(sealed) => sealed.add(dn, &attributes).await,
        }
    }

    pub async fn replace(&mut self, dn: &str, attributes: Vec<Attribute>) -> Result<Reply> {
        match self {
            Self::Tls(ldap) => {
                let changes = sets(attributes).map(|(name, values)| Mod::Replace(name, values)).collect();
                reply(ldap.with_timeout(CALL_TIMEOUT).modify(dn, changes).await)
            }
            Self::Sealed(sealed) => sealed.replace(dn, &attributes).await,
        }
    }
}

async fn handshake(server: &DnsName, at: &impl Display, ca: Option<&str>) -> Result<ldap3::Ldap> {
    let stream = StdStream::Tcp(network::connect(at, 636).await?.into_std()?);
    let options = LdapConnSettings::new().set_std_stream(stream).set_config(network::tls(ca)?);
    let opened = timeout(CALL_TIMEOUT, LdapConnAsync::with_settings(options, &format!("ldaps://{server}"))).await;
    let (driver, ldap) = opened
        .map_err(|_| network::handshake_error(server, std::io::Error::other("no answer")))?
        .map_err(|error| network::handshake_error(server, error.into()))?;
    tokio::spawn(driver.drive());
    Ok(ldap)
}

fn sets(attributes: Vec<Attribute>) -> impl Iterator<Item = (Vec<u8>, HashSet<Vec<u8>>)> {
    attributes.into_iter().map(|(name, values)| (name.into(), values.into_iter().collect()))
}

fn reply(result: ldap3::result::Result<ldap3::LdapResult>) -> Result<Reply> {
    result.map(|result| Reply { code: result.rc, text: result.text }).map_err(|error| anyhow!("{error}"))
}
