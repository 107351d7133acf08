//! Changes that were tried and undone. Trying one again at once would only cause the same outage again.

use std::{collections::BTreeMap, sync::Mutex};

use muster_proto::lock;

use crate::{desired::Desired, engine::Key};

/// For each item, the digest of the assignment that asked for the change, and the error.
type Errors = BTreeMap<Key, (Vec<u8>, String)>;

#[derive(Default)]
pub struct FailedTrials(Mutex<Errors>);

impl FailedTrials {
    pub(super) fn add(&self, key: &Key, desired: &Desired, error: String) {
        lock(&self.0).insert(key.clone(), (desired.assignment().digest.clone(), error));
    }

    pub fn error(&self, key: &Key, desired: &Desired) -> Option<String> {
        lock(&self.0)
            .get(key)
            .filter(|(digest, _)| *digest == desired.assignment().digest)
            .map(|(_, error)| error.clone())
    }

    pub fn forget(&self) {
        lock(&self.0).clear();
    }
}
