//! Why the controller last refused this node. It is kept until the controller accepts the node again.

use anyhow::Result;

use super::Store;

pub(super) const REFUSAL: &str = "refusal";
/// How every release's controller turns away a revoked key, before and after `muster reset`.
const REVOCATIONS: [&str; 2] = ["the node is revoked", "the machine's key is banned"];

impl Store {
    pub fn save_refusal(&self, reason: Option<&str>) -> Result<()> {
        match reason {
            Some(reason) => self.write(REFUSAL, reason.into()),
            None if self.refusal().is_some() => self.remove(REFUSAL),
            None => Ok(()),
        }
    }

    /// One that cannot be read is a refusal all the same.
    pub(super) fn refusal(&self) -> Option<String> {
        let reason = self.read(REFUSAL).unwrap_or_else(|error| Some(format!("{error:#}").into()))?;
        Some(muster_proto::plain_text(&String::from_utf8_lossy(&reason), 1000))
    }

    pub fn is_revoked(&self) -> bool {
        self.refusal().is_some_and(|reason| REVOCATIONS.iter().any(|words| reason.contains(words)))
    }
}
