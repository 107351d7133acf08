//! What reaches a node without a new generation. Its report echoes this, and so shows which spec it has done.

use std::{collections::HashMap, net::IpAddr, sync::Mutex};

use muster_proto::NodeName;

use super::{Cluster, world::World};
use crate::{
    identity::digest,
    inventory::{Node, Resolved},
    sync::lock,
};

const MARK_BITS: u32 = 24;
const MARK_MASK: u64 = (1 << MARK_BITS) - 1;

/// The three parts travel as one number, which an agent only compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision {
    /// Counts changes of the node's secrets and host keys, and wraps.
    own: u16,
    /// Marks a spec that reads the census. Zero for any other.
    spec: u64,
    /// Marks the census, which every node's `/etc/hosts` follows.
    census: u64,
}

/// What a node lacks, though it has its generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    SecretOrKey,
    Spec,
    /// Perhaps no more than lines of `/etc/hosts`.
    Census,
}

/// The marks of specs that were rendered only to judge a report, each with the node's own address.
pub type SpecMarks = Mutex<HashMap<NodeName, (Option<IpAddr>, u64)>>;

/// Zero only for an empty digest.
fn mark(digest: &[u8]) -> u64 {
    digest.first_chunk().map_or(0, |bytes| (u64::from_be_bytes(*bytes) & MARK_MASK).max(1))
}

pub fn spec_mark(resolved: &Resolved) -> u64 {
    let json = resolved.reads_census.then(|| serde_json::to_vec(&resolved.spec).unwrap_or_default());
    json.map_or(0, |json| mark(&digest([&json[..]])))
}

impl Revision {
    pub fn new(own: u64, spec_mark: u64, world: &World) -> Self {
        Self { own: own as u16, spec: spec_mark, census: mark(&world.census_digest) }
    }
}

impl From<Revision> for u64 {
    fn from(Revision { own, spec, census }: Revision) -> Self {
        (census << MARK_BITS | spec) << u16::BITS | Self::from(own)
    }
}

impl From<u64> for Revision {
    fn from(number: u64) -> Self {
        let marks = number >> u16::BITS;
        Self { own: number as u16, spec: marks & MARK_MASK, census: marks >> MARK_BITS }
    }
}

impl Cluster {
    /// `world` is of the generation that the node reported on. With `is_exact`, it tells `Lag::Spec` from `Lag::Census`,
    /// at the cost of rendering the spec.
    pub(super) fn lag(&self, world: &World, node: &Node, own: u64, reported: Revision, is_exact: bool) -> Option<Lag> {
        let due = Revision::new(own, reported.spec, world);
        if reported.own != due.own {
            return Some(Lag::SecretOrKey);
        }
        let is_other_spec = || is_exact && reported.spec != 0 && reported.spec != self.due_spec_mark(world, node);
        (reported != due).then(|| if is_other_spec() { Lag::Spec } else { Lag::Census })
    }

    fn due_spec_mark(&self, world: &World, node: &Node) -> u64 {
        let address = world.resolver.census.address(node);
        if let Some((_, mark)) = lock(&world.spec_marks).get(&node.name).filter(|(known, _)| *known == address) {
            return *mark;
        }
        let mark = self.resolve(world, node).map_or(0, |resolved| spec_mark(&resolved));
        lock(&world.spec_marks).insert(node.name.clone(), (address, mark));
        mark
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_survive_as_one_number_and_a_plain_count_is_itself() {
        let full = Revision { own: u16::MAX - 1, spec: MARK_MASK - 2, census: MARK_MASK - 3 };
        assert_eq!(Revision::from(u64::from(full)), full);
        assert_eq!(Revision::from(7), Revision { own: 7, spec: 0, census: 0 });
    }
}
