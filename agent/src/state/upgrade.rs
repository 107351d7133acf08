//! The last agent that this node tried, unless that one took over.

use anyhow::Result;
use muster_proto::v1::AgentOffer;
use serde::{Deserialize, Serialize};

use super::{Damaged, Store};

const UPGRADE: &str = "upgrade.json";

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub sha256: String,
    pub attempt: u64,
    pub trial_seconds: u64,
    pub was_ready: bool,
    pub failure: String,
}

impl Attempt {
    pub fn new(offer: &AgentOffer, was_ready: bool, failure: &str) -> Self {
        let AgentOffer { sha256, attempt, trial_seconds } = offer.clone();
        Self { sha256, attempt, trial_seconds, was_ready, failure: failure.into() }
    }

    pub fn offer(&self) -> AgentOffer {
        AgentOffer { sha256: self.sha256.clone(), attempt: self.attempt, trial_seconds: self.trial_seconds }
    }
}

impl Store {
    /// Without a damaged one, the worst that happens is a second trial.
    pub fn upgrade(&self) -> Result<Option<Attempt>> {
        match self.read_json(UPGRADE) {
            Err(error) if error.is::<Damaged>() => {
                tracing::warn!("ignoring {UPGRADE}, which is damaged");
                Ok(None)
            }
            attempt => attempt,
        }
    }

    pub fn save_upgrade(&self, attempt: Option<&Attempt>) -> Result<()> {
        attempt.map_or_else(|| self.remove(UPGRADE), |attempt| self.write_json(UPGRADE, attempt))
    }
}
