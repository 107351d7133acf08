//! Secrets' values that nodes have, and a restored state lacks.

use std::collections::BTreeMap;

use muster_proto::NodeName;

use crate::model::selection::fold;

#[derive(Default)]
pub struct LostSecrets {
    pub holders: BTreeMap<String, Vec<NodeName>>,
    /// Not every node has told what it holds.
    pub may_be_more: bool,
}

impl LostSecrets {
    pub fn may_include(&self, secret: &str) -> bool {
        self.may_be_more || self.holders.contains_key(secret)
    }

    pub fn describe(&self, secret: &str) -> String {
        match self.holders.get(secret).and_then(|names| Some((fold(names), names.first()?))) {
            Some((all, one)) => {
                format!("{secret} has a value on {all} that the restore lost: {}", how_to_recover(secret, one.as_str()))
            }
            None => format!(
                "{secret} has no value in the restored state, and nodes may have one: {}",
                how_to_recover(secret, "NODE")
            ),
        }
    }
}

pub fn how_to_recover(secret: &str, holder: &str) -> String {
    format!("`ssh {holder} sudo muster-agent secret {secret} | muster secret set {secret}`")
}
