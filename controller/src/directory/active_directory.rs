//! Makes, resets and disables computer accounts in Active Directory.

use anyhow::{Context, Result, bail};
use ldap3::ldap_escape;
use muster_proto::{DnsName, Line, plain_text, spec::domain_dn};
use time::{Date, Month};

use super::{
    Computer,
    entry::{Attribute, Entry, Reply},
    foreign,
    ldap::Ldap,
};

/// `userAccountControl`: a workstation trust account, and the same with ACCOUNTDISABLE.
const ENABLED: &str = "4096";
const DISABLED: &str = "4098";

// LDAP result codes.
const CONSTRAINT_VIOLATION: u32 = 19;
const NO_SUCH_OBJECT: u32 = 32;
const INSUFFICIENT_ACCESS: u32 = 50;

pub struct ActiveDirectory {
    ldap: Ldap,
    server: DnsName,
    user: String,
    base: String,
    container: String,
}

enum Found {
    Nothing,
    Ours(Entry),
    Foreign(String),
}

impl ActiveDirectory {
    pub fn new(ldap: Ldap, server: &DnsName, domain: &DnsName, user: &str, ou: Option<&Line>) -> Self {
        let base = domain_dn(domain.as_str());
        let container = ou.map_or_else(|| format!("CN=Computers,{base}"), ToString::to_string);
        Self { ldap, server: server.clone(), user: user.into(), base, container }
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self.ldap, Ldap::Sealed(_))
    }

    pub async fn prepare(&mut self, computer: &Computer, one_time_password: &str) -> Result<()> {
        let Computer { name, fqdn, mark } = computer;
        let password: Vec<u8> = format!("\"{one_time_password}\"").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let services =
            ["host", "RestrictedKrbHost"].map(|service| [format!("{service}/{name}"), format!("{service}/{fqdn}")]);
        let mut attributes = vec![
            attribute("unicodePwd", [password]),
            attribute("userAccountControl", [ENABLED]),
            attribute("dNSHostName", [fqdn.as_str()]),
            attribute("servicePrincipalName", services.concat()),
        ];
        let reply = match self.find(computer).await? {
            Found::Foreign(dn) => return Err(foreign(&dn)),
            Found::Ours(entry) => {
                // An account's maker may reset it, and may lack the right to rewrite names that are already right.
                if entry.values("dNSHostName").any(|name| name.eq_ignore_ascii_case(fqdn)) {
                    attributes.truncate(2);
                }
                self.ldap.replace(&entry.dn, attributes).await
            }
            Found::Nothing => {
                attributes.push(attribute("objectClass", ["computer"]));
                attributes.push(attribute("sAMAccountName", [format!("{name}$")]));
                attributes.push(attribute("description", [mark.as_str()]));
                self.ldap.add(&format!("CN={name},{}", self.container), attributes).await
            }
        };
        self.explain(reply, &format!("prepare the computer account {name}"))
    }

    pub async fn disable(&mut self, computer: &Computer) -> Result<()> {
        let Found::Ours(entry) = self.find(computer).await? else { return Ok(()) };
        let reply = self.ldap.replace(&entry.dn, vec![attribute("userAccountControl", [DISABLED])]).await;
        self.explain(reply, &format!("disable the computer account {}", computer.name))
    }

    pub async fn time_ms(&mut self) -> Option<i64> {
        let entry = self.ldap.find("", "(objectClass=*)", &["currentTime"]).await.ok()??;
        parse_time_ms(entry.values("currentTime").next()?)
    }

    async fn find(&mut self, computer: &Computer) -> Result<Found> {
        let filter = format!("(sAMAccountName={}$)", ldap_escape(computer.name.as_str()));
        let found = self.ldap.find(&self.base, &filter, &["description", "dNSHostName"]).await;
        Ok(match found.with_context(|| format!("search {} on {}", self.base, self.server))? {
            None => Found::Nothing,
            Some(entry) if entry.values("description").any(|text| text.contains(&computer.mark)) => Found::Ours(entry),
            Some(entry) => Found::Foreign(entry.dn),
        })
    }

    fn explain(&self, reply: Result<Reply>, operation: &str) -> Result<()> {
        let Self { server, user, container, .. } = self;
        let Reply { code, text } = reply.with_context(|| format!("{operation} on {server}"))?;
        match code {
            0 => Ok(()),
            NO_SUCH_OBJECT => bail!("{container} does not exist on {server}; check `directory.ou`"),
            INSUFFICIENT_ACCESS => bail!("rights: {user} may not {operation} in {container}"),
            CONSTRAINT_VIOLATION if is_about_names(&text) => bail!(
                "rights: {server} lets {user} give a computer only the DNS name COMPUTER.DOMAIN, and so cannot \
                 {operation}. Let {user} write dNSHostName and servicePrincipalName on the computers in {container}. \
                 If only the domain differs, it is enough to add the cluster's to msDS-AllowedDNSSuffixes ({})",
                plain_text(&text, 200)
            ),
            _ => bail!("{operation} on {server}: LDAP error {code}: {}", plain_text(&text, 300)),
        }
    }
}

/// A name that another account has is a violation too, with the code 21C7, and rights do not cure it.
fn is_about_names(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["hostname", "serviceprincipalname", "spn"].iter().any(|name| text.contains(name)) && !text.contains("000021c7")
}

fn attribute(name: &'static str, values: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Attribute {
    (name, values.into_iter().map(Into::into).collect())
}

/// Reads `20240131235959.0Z`.
fn parse_time_ms(text: &str) -> Option<i64> {
    let two_digits = |at: usize| text.get(at..at + 2)?.parse::<u8>().ok();
    let month = Month::try_from(two_digits(4)?).ok()?;
    let date = Date::from_calendar_date(text.get(..4)?.parse().ok()?, month, two_digits(6)?).ok()?;
    Some(date.with_hms(two_digits(8)?, two_digits(10)?, two_digits(12)?).ok()?.assume_utc().unix_timestamp() * 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_time_is_read_or_ignored() {
        assert_eq!(parse_time_ms("20010909014640.0Z"), Some(1_000_000_000_000));
        assert_eq!(["", "20011309014640.0Z", "200é0909014640"].map(parse_time_ms), [None; 3]);
    }

    #[test]
    fn fuzz_times() {
        muster_fuzz::text(&["20260102030405.0Z"], |text| {
            assert!(parse_time_ms(text).is_none_or(|ms| ms % 1000 == 0 && text.len() >= 14))
        });
    }
}
