//! What Active Directory and FreeIPA share: the record of a join, and when to join again.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context as _, Result};
use muster_proto::DnsName;
use serde::{Deserialize, Serialize};

use super::cause::{self, Failure};
use crate::{
    engine::Key,
    host::clock,
    plan::{Context, Plan},
    steps::joined,
};

pub const KEYTAB: &str = "/etc/krb5.keytab";
/// New keys are written here, so that a join that fails leaves the real keytab as it was.
pub const DRAFT_KEYTAB: &str = "/var/lib/muster-agent/join.keytab";

/// Between sites, Active Directory replicates every three hours by default, and some links only at night.
const SPREAD_MS: u64 = 24 * 3_600_000;

/// The item's note.
#[derive(Serialize, Deserialize)]
pub struct Joined {
    /// Whom the keytab belongs to.
    pub account: String,
    /// It knew the account first.
    pub server: DnsName,
    pub at_ms: i64,
}

impl Joined {
    pub fn noted(plan: &Plan) -> Option<Self> {
        plan.recall()
    }

    /// sssd's list of servers. With none listed it looks in DNS, and prefers the node's own site. Those servers may
    /// not have the account yet, so for a day the one that made it comes first.
    pub fn server_list(&self, listed: &[DnsName], now_ms: i64) -> String {
        let is_fresh = now_ms.abs_diff(self.at_ms) < SPREAD_MS;
        let mut servers = listed.to_vec();
        match (is_fresh, listed.is_empty()) {
            (true, true) => return format!("{}, _srv_", self.server),
            (false, true) => return "_srv_".into(),
            (true, false) => servers.sort_by_key(|server| *server != self.server),
            (false, false) => {}
        }
        joined(&servers, ", ")
    }

    /// For sssd's configuration, so that sssd is restarted after each join.
    pub fn description(&self) -> String {
        let at = UNIX_EPOCH + Duration::from_millis(self.at_ms.unsigned_abs());
        format!("joined through {} at {}", self.server, humantime::format_rfc3339_seconds(at))
    }

    pub fn note(context: &Context, key: &Key, account: &str, server: &DnsName) -> Result<()> {
        let joined = Self { account: account.into(), server: server.clone(), at_ms: clock::now_ms() };
        let text = serde_json::to_string(&joined)?;
        context.ledger.change(|records| records.set_note(key, Some(text)))
    }
}

/// What the directory makes of the keytab.
#[derive(Debug, PartialEq, Eq)]
pub enum KeytabState {
    Accepted,
    Rejected,
    Unknown(Failure),
}

impl KeytabState {
    /// One server's rejection is not enough, because a new password takes time to reach them all.
    pub fn of_all(answers: impl IntoIterator<Item = Self>) -> Self {
        let mut verdict = Self::Unknown(Failure { text: "no server was asked".into(), ..Failure::default() });
        for answer in answers {
            match answer {
                Self::Accepted => return answer,
                _ if verdict != Self::Rejected => verdict = answer,
                _ => {}
            }
        }
        verdict
    }

    /// Whether the node must join. A directory that is only away is no reason to.
    pub fn calls_for_join(self, plan: &mut Plan) -> Result<bool> {
        match self {
            Self::Accepted => Ok(false),
            Self::Rejected => plan.context.heed_wait(plan.key).map(|()| true),
            Self::Unknown(why) => {
                plan.outcome = cause::unconfirmed("joined", &why);
                Ok(false)
            }
        }
    }
}

/// Has the controller make the account. Returns the server that did it, and the one-time password.
pub fn ticket(context: &Context, ports: &[u16]) -> Result<(DnsName, String)> {
    let ticket = context.ask("makes the computer account", async |session| session.prepare_join().await)?;
    let server: DnsName = ticket.server.parse().context("the controller's join ticket")?;
    cause::check_clock(&ticket, clock::now_ms())?;
    cause::reach(&context.host, server.as_str(), ports)?;
    context.host.remove(DRAFT_KEYTAB)?;
    Ok((server, ticket.one_time_password))
}

#[cfg(test)]
mod tests {
    use super::{
        Joined,
        KeytabState::{self, *},
        SPREAD_MS,
    };

    #[test]
    fn for_a_day_sssd_first_asks_the_server_that_made_the_account() {
        let joined = Joined { account: String::new(), server: "b.test".parse().unwrap(), at_ms: 0 };
        let list = |listed: &[&str], now_ms| {
            joined.server_list(&listed.iter().map(|name| name.parse().unwrap()).collect::<Vec<_>>(), now_ms)
        };
        let later = SPREAD_MS as i64;
        assert_eq!([list(&[], 1), list(&[], later)], ["b.test, _srv_", "_srv_"]);
        let both = ["a.test", "b.test"];
        assert_eq!([list(&both, 1), list(&both, later)], ["b.test, a.test", "a.test, b.test"]);
        assert_eq!(list(&["a.test"], 1), "a.test");
    }

    #[test]
    fn a_rejoin_takes_a_rejection_that_no_server_contradicts() {
        let down = || Unknown(Default::default());
        assert_eq!(KeytabState::of_all([Rejected, Accepted]), Accepted);
        assert_eq!(KeytabState::of_all([Rejected, down()]), Rejected);
        assert_eq!(KeytabState::of_all([down(), down()]), down());
    }
}
