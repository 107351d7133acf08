//! The database of the Samba that runs on this machine, through the socket that only root can open.

use std::{
    collections::{BTreeMap, HashSet},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ldap3::{
    LdapConn, Mod, Scope, SearchEntry,
    controls::{RawControl, RelaxRules},
};
use muster_proto::{DnsName, plain_text, spec::domain_dn};

use super::Host;

const SOCKET: &str = "ldapi://%2Fvar%2Flib%2Fsamba%2Fprivate%2Fldap_priv%2Fldapi";
const SHOW_DELETED: &str = "1.2.840.113556.1.4.417";
const DEADLINE: Duration = Duration::from_secs(300);

pub struct Database {
    connection: LdapConn,
    /// The domain's own entry.
    pub base: String,
}

#[derive(Debug, Clone, Default)]
pub struct Record {
    pub dn: String,
    /// By the attribute's name in lower case.
    pub attributes: BTreeMap<String, Vec<Vec<u8>>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Edit {
    Add(&'static str, Vec<Vec<u8>>),
    /// It fails the whole change if a value is not there.
    Delete(&'static str, Vec<Vec<u8>>),
    Replace(&'static str, Vec<Vec<u8>>),
}

impl Record {
    pub fn values(&self, attribute: &str) -> &[Vec<u8>] {
        self.attributes.get(&attribute.to_ascii_lowercase()).map_or(&[], Vec::as_slice)
    }

    pub fn bytes(&self, attribute: &str) -> &[u8] {
        self.values(attribute).first().map_or(&[], Vec::as_slice)
    }

    pub fn text(&self, attribute: &str) -> &str {
        str::from_utf8(self.bytes(attribute)).unwrap_or_default()
    }

    pub fn number<T: FromStr>(&self, attribute: &str) -> Option<T> {
        self.text(attribute).parse().ok()
    }
}

impl Edit {
    pub fn set(attribute: &'static str, value: impl ToString) -> Self {
        Self::Replace(attribute, vec![value.to_string().into()])
    }

    fn to_ldap(&self) -> Mod<&[u8]> {
        fn set(values: &[Vec<u8>]) -> HashSet<&[u8]> {
            values.iter().map(Vec::as_slice).collect()
        }
        match self {
            Self::Add(name, values) => Mod::Add(name.as_bytes(), set(values)),
            Self::Delete(name, values) => Mod::Delete(name.as_bytes(), set(values)),
            Self::Replace(name, values) => Mod::Replace(name.as_bytes(), set(values)),
        }
    }
}

impl Database {
    pub fn open(host: &Host, domain: &DnsName) -> Result<Self> {
        ensure!(!host.is_sandbox(), "a sandbox has no Samba");
        let connection = LdapConn::new(SOCKET).context("Samba does not answer; see /var/log/samba/log.samba")?;
        Ok(Self { connection, base: domain_dn(domain.as_str()) })
    }

    /// `place` ends in a comma, or is empty for the domain's own entry.
    pub fn entry(&mut self, place: &str, attributes: &[&str]) -> Result<Record> {
        let found = self.find(place, Scope::Base, "(objectClass=*)", attributes)?.pop();
        found.with_context(|| format!("Samba has no {place}{}", self.base))
    }

    pub fn search(&mut self, place: &str, filter: &str, attributes: &[&str]) -> Result<Vec<Record>> {
        self.find(place, Scope::Subtree, filter, attributes)
    }

    /// What is left of deleted entries, which keep their GUIDs and SIDs.
    pub fn tombstones(&mut self, attributes: &[&str]) -> Result<Vec<Record>> {
        self.connection.with_controls(RawControl { ctype: SHOW_DELETED.into(), crit: true, val: None });
        self.search("", "(isDeleted=TRUE)", attributes)
    }

    fn find(&mut self, place: &str, scope: Scope, filter: &str, attributes: &[&str]) -> Result<Vec<Record>> {
        let base = format!("{place}{}", self.base);
        let found = self.connection.with_timeout(DEADLINE).search(&base, scope, filter, attributes);
        let (entries, _) =
            found.and_then(ldap3::SearchResult::success).with_context(|| format!("search {base} in Samba"))?;
        let record = |SearchEntry { dn, attrs, bin_attrs }| {
            let texts =
                attrs.into_iter().map(|(name, values)| (name, values.into_iter().map(String::into_bytes).collect()));
            let attributes = texts.chain(bin_attrs).map(|(name, values)| (name.to_ascii_lowercase(), values)).collect();
            Record { dn, attributes }
        };
        Ok(entries.into_iter().filter(|entry| !entry.is_ref()).map(SearchEntry::construct).map(record).collect())
    }

    /// The entry may name its own GUID and SID.
    pub fn add(&mut self, dn: &str, edits: &[Edit]) -> Result<()> {
        let attributes = edits.iter().filter_map(|edit| match edit.to_ldap() {
            Mod::Add(name, values) | Mod::Replace(name, values) if !values.is_empty() => Some((name, values)),
            _ => None,
        });
        succeeded(self.connection.with_controls(RelaxRules).with_timeout(DEADLINE).add(dn, attributes.collect())?)
    }

    /// All or nothing.
    pub fn modify(&mut self, dn: &str, edits: &[Edit]) -> Result<()> {
        succeeded(self.connection.with_timeout(DEADLINE).modify(dn, edits.iter().map(Edit::to_ldap).collect())?)
    }
}

fn succeeded(result: ldap3::LdapResult) -> Result<()> {
    ensure!(result.rc == 0, "LDAP error {}: {}", result.rc, plain_text(&result.text, 300));
    Ok(())
}
