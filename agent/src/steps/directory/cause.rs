//! Opens each failure with its cause: `DNS`, `reachability`, `TLS`, `clock`, `password` or `rights`.

use std::{fmt, time::Duration};

use anyhow::{Result, bail};
use muster_proto::v1::JoinTicket;

use crate::{
    engine::Outcome,
    host::{Command, Host, network},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Dns,
    Reachability,
    Tls,
    Clock,
    Password,
    Rights,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
pub struct Failure {
    pub cause: Option<Cause>,
    pub text: String,
    /// What the program said, if one did.
    pub complaint: String,
}

impl Cause {
    fn word(self) -> &'static str {
        match self {
            Self::Dns => "DNS",
            Self::Reachability => "reachability",
            Self::Tls => "TLS",
            Self::Clock => "clock",
            Self::Password => "password",
            Self::Rights => "rights",
        }
    }

    pub fn failure(self, text: String) -> Failure {
        Failure { cause: Some(self), text, ..Failure::default() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.iter().try_for_each(|cause| write!(f, "{}: ", cause.word()))?;
        f.write_str(&self.text)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self { text: format!("{error:#}"), ..Self::default() })
    }
}

/// A directory that comes back may also have forgotten the node.
const OUTAGE_RECHECK: Duration = Duration::from_secs(30);
/// What Kerberos tolerates by default.
const MAX_SKEW_MS: u64 = 300_000;

/// What programs say of a server that takes connections. The first match counts.
const SIGNS: [(&str, Cause); 9] = [
    ("Clock skew", Cause::Clock),
    ("Couldn't authenticate as", Cause::Password),
    ("Invalid credentials", Cause::Password),
    ("Insufficient", Cause::Rights),
    ("Inappropriate authentication", Cause::Rights),
    ("authentication required", Cause::Rights),
    ("ldap_start_tls", Cause::Tls),
    ("Can't contact LDAP server", Cause::Tls),
    ("Cannot contact any KDC", Cause::Reachability),
];

const SERVER_2025: &str = "; early builds of Windows Server 2025 answer a change of password so: update that server, \
                           or put an older one first in `directory.servers`";

pub fn reach(host: &Host, server: &str, ports: &[u16]) -> Result<()> {
    let addresses = network::addresses(host, server)?;
    if addresses.is_empty() {
        bail!(Cause::Dns.failure(format!("this node cannot resolve {server}; check `dns.servers`")));
    }
    for port in ports {
        network::connect(&addresses, *port).map_err(|error| {
            Cause::Reachability.failure(format!("this node cannot reach {server} on port {port} ({})", error.kind()))
        })?;
    }
    Ok(())
}

pub fn check_clock(ticket: &JoinTicket, now_ms: i64) -> Result<()> {
    let skew = now_ms.abs_diff(ticket.time_ms);
    if ticket.time_ms > 0 && skew > MAX_SKEW_MS {
        let amount = humantime::format_duration(Duration::from_secs((skew + 30_000) / 60_000 * 60));
        let direction = if now_ms > ticket.time_ms { "ahead of" } else { "behind" };
        let text =
            format!("this node's is {amount} {direction} that of {}; list that in `time.servers`", ticket.server);
        bail!(Cause::Clock.failure(text));
    }
    Ok(())
}

pub fn explain(operation: &str, complaint: &str) -> Failure {
    let cure = if complaint.contains("Message stream modified") { SERVER_2025 } else { "" };
    let cause = SIGNS.iter().find(|(sign, _)| complaint.contains(sign)).map(|(_, cause)| *cause);
    Failure { cause, text: format!("cannot {operation}: {complaint}{cure}"), complaint: complaint.into() }
}

/// For a directory that is away. A tool's words differ from node to node and from try to try, so only the log has them.
pub fn unconfirmed(state: &str, why: &Failure) -> Outcome {
    tracing::warn!("directory: {why}");
    let cause = why.cause.map(|cause| format!("{}: ", cause.word())).unwrap_or_default();
    let detail = format!(
        "{state}, but unconfirmed: {cause}the directory cannot be asked, so only users who have logged in before can \
         do so; see the agent's log"
    );
    Outcome { recheck_in: Some(OUTAGE_RECHECK), ..Outcome::warning(detail) }
}

/// Runs a command that must succeed.
pub fn run(host: &Host, operation: &str, command: &Command) -> Result<()> {
    let output = host.output(command)?;
    if output.status.success() { Ok(()) } else { bail!(explain(operation, &output.complaint())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_is_away_reads_the_same_on_every_node() {
        let [one, other] = ["dc1 on port 389 (timed out)", "dc2 on port 88 (host unreachable)"]
            .map(|what| unconfirmed("joined", &Cause::Reachability.failure(format!("this node cannot reach {what}"))));
        assert!(one == other && one.warns && one.detail.starts_with("joined, but unconfirmed: reachability: "));
        assert!(!unconfirmed("joined", &explain("test the join", "N1$ is unknown")).detail.contains("N1"));
    }

    #[test]
    fn the_answer_of_server_2025_gets_its_cure() {
        let said = "adcli: Couldn't change password for computer account: N1$: Message stream modified";
        assert!(
            explain("join", said).text.contains("update that server") && !explain("join", "no").text.contains("2025")
        );
    }

    #[test]
    fn only_a_known_time_more_than_five_minutes_off_stops_a_join() {
        let at = |time_ms| check_clock(&JoinTicket { server: "dc1".into(), time_ms, ..Default::default() }, 1_000_000);
        assert!(at(0).is_ok() && at(1_290_000).is_ok());
        assert!(at(1_359_000).unwrap_err().to_string().starts_with("clock: this node's is 6m behind that of dc1"));
    }
}
