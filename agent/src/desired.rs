//! An update that this agent has checked and can follow.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Result, ensure};
use muster_proto::{
    AbsolutePath, NodeName, Spec, StepName,
    parts::Parts,
    v1::{Assignment, Roster, Update, Wait},
    without_secrets,
};

use crate::engine::Key;

pub struct Desired {
    /// With its assignment and roster.
    pub update: Arc<Update>,
    pub spec: Spec,
    pub parts: Parts,
}

impl Desired {
    pub fn new(update: Update, parts: Parts) -> Result<Self> {
        ensure!(
            !parts.0.is_empty(),
            "there is no spec that this agent can read; a controller sends none to a newer agent"
        );
        let (update, mut spec) = parts.assemble(update)?;
        // A held path that is spelt differently from the ledger's would pass for one that the spec has dropped.
        for hold in &mut spec.held {
            if let Ok(path) = hold.item.parse::<AbsolutePath>() {
                hold.item = path.to_string();
            }
        }
        Ok(Self { update: update.into(), spec, parts })
    }

    pub fn assignment(&self) -> &Assignment {
        static EMPTY: std::sync::LazyLock<Assignment> = std::sync::LazyLock::new(Assignment::default);
        self.update.assignment.as_ref().unwrap_or(&EMPTY)
    }

    /// Of every node that has one.
    pub fn addresses(&self) -> Result<Vec<(NodeName, IpAddr)>> {
        Ok(self.update.roster.as_ref().map(Roster::entries).transpose()?.unwrap_or_default())
    }

    /// Takes the node's secrets and private host keys out of a program's words.
    pub fn redact(&self, text: &str) -> String {
        let Assignment { secrets, host_keys, .. } = self.assignment();
        let secrets = secrets.iter().map(|(name, value)| (name.as_str(), value.as_slice()));
        without_secrets(text, secrets.chain(host_keys.iter().map(|key| ("host key", key.private_key.as_bytes()))))
    }

    /// What the controller says the item must wait for.
    pub fn wait(&self, key: &Key) -> Option<&Wait> {
        self.update.waits.iter().find(|wait| wait.item == key.item && wait.step == key.step.to_string())
    }

    /// Whether what was found of the item under `earlier` still holds.
    pub fn asks_the_same(&self, earlier: &Self) -> impl Fn(&Key) -> bool {
        let same_assignment = self.update.assignment == earlier.update.assignment;
        let same_roster = self.update.roster == earlier.update.roster;
        move |key| {
            same_assignment && (same_roster || !self.reads_roster(key.step)) && self.wait(key) == earlier.wait(key)
        }
    }

    /// A directory's servers open ports to each other's addresses.
    pub fn reads_roster(&self, step: StepName) -> bool {
        step == StepName::Hosts || step == StepName::Firewall && self.spec.samba.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::desired;

    #[test]
    fn secrets_are_redacted_whole_and_line_by_line() {
        let mut update = crate::testing::update(serde_json::json!({}));
        let secrets = [("pin", "1234"), ("long", "1234-more"), ("key", "first-line\nsecond-line\n"), ("empty", "")];
        update.assignment.as_mut().unwrap().secrets = secrets.map(|(name, value)| (name.into(), value.into())).into();
        let redacted = desired(update).unwrap().redact("a 1234 b 1234-more c second-line");
        assert_eq!(redacted, "a <secret pin> b <secret long> c <secret key>");
    }

    #[test]
    fn an_unknown_capability_is_refused() {
        let assignment = Assignment { capabilities: vec!["base".into(), "warp".into()], ..Default::default() };
        let update = Update { assignment: Some(assignment), ..Default::default() };
        assert!(desired(update).is_err_and(|error| error.to_string().contains("\"warp\"")));
    }
}
