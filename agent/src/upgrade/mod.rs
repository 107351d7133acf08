//! Replaces the agent with one from the controller.
//!
//! The running agent fetches the new one, and then does nothing but watch it run. Only once that has connected and
//! left the node as ready as it was does it take the old one's place on disk. So whatever goes wrong, a crash or a
//! power cut included, the next start is the old agent's. An agent on trial must therefore leave the stored state in
//! a form that the one before can read.

mod fetch;
mod trial;

use std::{env, fs::File, io::Read, path::Path};

use anyhow::{Context, Result};
use aws_lc_rs::digest;
pub use fetch::fetch;
use muster_proto::v1::{AgentOffer, AgentProgram};
pub use trial::{TRIAL_COMMAND, begin, supervise};

use crate::state::Store;

/// User data's start script looks here first.
pub const INSTALLED: &str = "/usr/local/bin/muster-agent";
const CANDIDATE: &str = "/usr/local/bin/muster-agent.new";
/// Set for an agent on trial.
const ON_TRIAL: &str = "MUSTER_AGENT_ON_TRIAL";

pub fn is_on_trial() -> bool {
    env::var_os(ON_TRIAL).is_some()
}

pub fn running_program(store: &Store) -> Result<AgentProgram> {
    let (sha256, on_trial) = (sha256("/proc/self/exe".as_ref())?, is_on_trial());
    let failed = store.upgrade()?.filter(|attempt| attempt.sha256 != sha256);
    Ok(AgentProgram {
        version: env!("CARGO_PKG_VERSION").into(),
        architecture: env::consts::ARCH.into(),
        sha256,
        on_trial,
        failed_offer: failed.as_ref().map(|attempt| attempt.offer()),
        failure: failed.map(|attempt| attempt.failure).unwrap_or_default(),
    })
}

pub fn is_worth_trying(running: &AgentProgram, offer: &AgentOffer) -> bool {
    let is_tried =
        |failed: &AgentOffer| failed.sha256 == offer.sha256 && (offer.attempt == 0 || offer.attempt == failed.attempt);
    !running.on_trial && running.sha256 != offer.sha256 && !running.failed_offer.as_ref().is_some_and(is_tried)
}

fn sha256(path: &Path) -> Result<String> {
    let hash = || {
        let (mut file, mut context) = (File::open(path)?, digest::Context::new(&digest::SHA256));
        let mut chunk = vec![0; 64 << 10];
        while let length @ 1.. = file.read(&mut chunk)? {
            context.update(&chunk[..length]);
        }
        std::io::Result::Ok(hex::encode(context.finish()))
    };
    hash().with_context(|| format!("read {}", path.display()))
}
