//! Which machine holds a name, and why another may not have it.

use muster_inventory::EnrolPolicy;

use super::TpmDenial;
use crate::{clock, identity::NodeKey};

/// What is stored about a name.
#[derive(Debug, Clone, Copy, Default)]
pub struct Enrolment {
    /// `None` for a token that a restore has left dead.
    pub armed_at: Option<i64>,
    pub key: Option<NodeKey>,
    pub revoked_at: Option<i64>,
}

impl Enrolment {
    pub fn expires_at(&self, policy: &EnrolPolicy) -> Option<i64> {
        Some(clock::after(self.armed_at?, policy.expires?))
    }

    /// Why nobody can bind this token now, if nobody can.
    pub fn unusable(&self, policy: &EnrolPolicy, now: i64) -> Option<Denial> {
        if self.armed_at.is_none() {
            return Some(Denial::Dead);
        }
        self.expires_at(policy).filter(|expiry| now > *expiry).map(|_| Denial::Expired)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the node is revoked")]
    Revoked,
    #[error("the machine's key is banned, so the machine must be rebuilt")]
    Banned,
    #[error("the machine's address is outside `allow_from`")]
    Address,
    #[error("the token was already used by another machine")]
    Spent,
    #[error("another machine holds the name and is online")]
    HolderOnline,
    #[error("the token expired unused")]
    Expired,
    #[error("the token is dead since the controller was restored from a backup")]
    Dead,
    #[error("the token is from before `muster rotate all`, and works only for a machine that an operator admits")]
    Retired,
    #[error("the machine's key belongs to another node")]
    KeyInUse,
    #[error("the controller is paused after a restore, and gives out no names until `muster apply`")]
    Paused,
    #[error("the pool is full")]
    PoolFull,
    #[error("the hostname {0:?} is not among the pool's names")]
    NotInPool(String),
    #[error(transparent)]
    Tpm(#[from] TpmDenial),
}

/// A node's open stream, on whichever controller.
#[derive(Clone)]
pub struct Online {
    pub key: NodeKey,
    pub fault: Option<String>,
    pub has_reported: bool,
}
