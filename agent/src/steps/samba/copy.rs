//! This machine's copy of the domain: the record of it, and the two ways to get one.

use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use muster_proto::{
    DnsName,
    spec::{HostedServer, Samba},
    v1::{DomainClaim, DomainGrant},
};
use serde::{Deserialize, Serialize};

use super::config::WORKGROUP;
use crate::{
    engine::Waiting,
    host::{Access, Command, Entry, Host},
    plan::Context,
};

const PRIVATE: &str = "/var/lib/samba/private";
/// Beside the database, so that it is true of a disk that has moved to another machine.
const RECORD: &str = "/var/lib/samba/private/muster.json";
const DEADLINE: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copy {
    pub domain: DnsName,
    pub founding: String,
    pub stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Begun,
    /// It serves nobody until the controller knows of it.
    Made,
    Claimed,
}

impl Copy {
    pub fn find(host: &Host) -> Result<Option<Self>> {
        let Some(bytes) = host.read_bytes(RECORD)? else {
            ensure!(
                !host.exists(&format!("{PRIVATE}/sam.ldb")),
                "{PRIVATE} holds a domain that Muster did not make, and leaves alone; move that directory away, or name \
                 another node in `directory.servers`"
            );
            return Ok(None);
        };
        serde_json::from_slice(&bytes).with_context(|| format!("read {RECORD}"))
    }

    pub fn record(&self, host: &Host) -> Result<()> {
        // What it speaks of must be on disk first.
        host.sync_filesystem(PRIVATE)?;
        host.write(RECORD, &Entry::File { content: serde_json::to_vec(self)?, access: Access::root(0o600) })
    }
}

/// `founding` is empty for a server that has no copy.
pub fn claim(context: &Context, samba: &Samba, founding: &str, wants_certificate: bool) -> Result<DomainGrant> {
    let claim = DomainClaim { domain: samba.domain.to_string(), founding: founding.into(), wants_certificate };
    context.ask("knows which servers have the domain", async |session| session.claim_domain(claim).await)
}

/// Leaves an empty directory. Only a copy that has never served is deleted.
pub fn put_away(host: &Host) -> Result<()> {
    if Copy::find(host)?.is_some_and(|copy| copy.stage != Stage::Claimed) {
        // The record stays, or what an interruption left would pass for someone else's.
        host.run(&Command::new("find", [PRIVATE, "-mindepth", "1", "!", "-path", RECORD, "-delete"]))?;
        return host.remove(RECORD);
    }
    if host.exists(PRIVATE) && !host.remove_directory_if_empty(PRIVATE) {
        let kept = format!("{PRIVATE}.{}", humantime::format_rfc3339_seconds(SystemTime::now()));
        host.run(&Command::new("mv", ["--no-target-directory", PRIVATE, &kept]))?;
        tracing::info!("samba: what was in {PRIVATE} is now in {kept}");
    }
    host.make_directory(PRIVATE, Access::root(0o755))
}

fn samba_tool<const N: usize>(arguments: [&str; N]) -> Command {
    Command::new("samba-tool", arguments).deadline(DEADLINE)
}

/// Its last words are a traceback, and its first ERROR has the cause.
pub fn run(host: &Host, operation: &str, command: &Command) -> Result<()> {
    let output = host.output(command)?;
    if !output.status.success() {
        let cause = output.stderr.lines().chain(output.stdout.lines()).find(|line| line.starts_with("ERROR"));
        bail!(
            "cannot {operation}: {}",
            cause.map_or_else(|| output.complaint(), |line| muster_proto::plain_text(line, 500))
        );
    }
    Ok(())
}

fn make(host: &Host, samba: &Samba, grant: &DomainGrant, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    put_away(host)?;
    let copy = Copy { domain: samba.domain.clone(), founding: grant.founding.clone(), stage: Stage::Begun };
    copy.record(host)?;
    fill()?;
    // Samba would do it only after its start, when the first node may be joining already.
    run(host, "give the server its names in Kerberos", &Command::new("samba_spnupdate", [""; 0]))?;
    Copy { stage: Stage::Made, ..copy }.record(host)
}

pub fn found(host: &Host, samba: &Samba, own: &HostedServer, grant: &DomainGrant) -> Result<()> {
    let identity: [u8; 32] = grant.identity[..].try_into().context("the controller gave the domain no identity")?;
    let numbers = identity[16..28].as_chunks().0.iter().map(|bytes| format!("-{}", u32::from_be_bytes(*bytes)));
    let provision = samba_tool(["domain", "provision", "--server-role=dc", "--dns-backend=NONE", "--quiet"]).args([
        format!("--realm={}", samba.domain.as_str().to_ascii_uppercase()),
        format!("--domain={WORKGROUP}"),
        format!("--host-name={}", own.computer_name.as_str().to_ascii_lowercase()),
        format!("--domain-sid=S-1-5-21{}", numbers.collect::<String>()),
        format!("--domain-guid={}", guid_text(&identity)),
    ]);
    // Samba's own rules would end each password after 42 days, and refuse to change a first password for a day.
    let rules = ["--complexity=off", "--history-length=0", "--min-pwd-age=0", "--max-pwd-age=0", "--min-pwd-length=8"];
    make(host, samba, grant, || {
        run(host, "make the domain", &provision)?;
        run(host, "set the rules for passwords", &samba_tool(["domain", "passwordsettings", "set"]).args(rules))
    })
}

/// Samba removes what an earlier machine of this name has left in the domain.
pub fn join(host: &Host, samba: &Samba, from: &HostedServer, grant: &DomainGrant) -> Result<()> {
    let join = samba_tool(["domain", "join", samba.domain.as_str(), "DC", "--dns-backend=NONE", "--use-kerberos=off"])
        .args([format!("--server={}", from.dns_name), format!("--username={WORKGROUP}\\{}", Samba::ADMIN)]);
    make(host, samba, grant, || {
        run(host, &format!("copy the domain from {}", from.node), &join.env("PASSWD", &grant.admin_password))
    })
}

pub fn waiting(node: &str, reason: String) -> anyhow::Error {
    Waiting { node: node.into(), reason }.into()
}

/// Of the first 16 bytes, as Active Directory stores them.
pub fn guid_text(bytes: &[u8]) -> String {
    let part =
        |indices: &[usize]| hex::encode(indices.iter().filter_map(|at| bytes.get(*at).copied()).collect::<Vec<_>>());
    [&[3, 2, 1, 0][..], &[5, 4], &[7, 6], &[8, 9], &[10, 11, 12, 13, 14, 15]].map(part).join("-")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    /// The value is from Python's `uuid.UUID(bytes_le=…)`.
    #[test]
    fn a_guid_starts_with_its_least_significant_bytes() {
        assert_eq!(guid_text(&Vec::from_iter(0..16)), "03020100-0504-0706-0809-0a0b0c0d0e0f");
    }

    #[test]
    fn a_domain_with_no_record_is_someone_elses() {
        let sandbox = Sandbox::new();
        assert_eq!(Copy::find(&sandbox.host).unwrap(), None);
        sandbox.put("/var/lib/samba/private/sam.ldb", "theirs");
        assert!(put_away(&sandbox.host).unwrap_err().to_string().contains("Muster did not make"));
        assert_eq!(sandbox.get("/var/lib/samba/private/sam.ldb").unwrap(), "theirs");
    }
}
