//! What reaches a node without a new generation. Its report echoes this, and so shows which spec it has done.

use muster_inventory::Node;
use muster_proto::{
    NodeName, lock,
    parts::{Parts, assignment_digest},
};

use crate::model::Snapshot;

const MARK_BITS: u32 = 24;
const MARK_MASK: u64 = (1 << MARK_BITS) - 1;

/// The three parts travel as one number, which an agent only compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision {
    /// Counts changes of the node's secrets and host keys, and wraps. A rotation's mark is added to it.
    own: u16,
    /// Marks a spec that reads what is known of other nodes. Zero for any other.
    spec: u64,
    /// Marks the known addresses and revocations, which every node's `/etc/hosts` follows.
    known_nodes: u64,
}

/// What a node lacks, though it has its generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    SecretOrKey,
    Spec,
    /// The same, for a server of a hosted directory.
    DirectoryAccounts,
    /// Perhaps no more than lines of `/etc/hosts`.
    KnownNodes,
}

/// Zero only for an empty digest.
fn mark(digest: &[u8]) -> u64 {
    digest.first_chunk().map_or(0, |bytes| (u64::from_be_bytes(*bytes) & MARK_MASK).max(1))
}

/// `parts` are those of the spec alone.
pub fn spec_mark(parts: &Parts, reads_known_nodes: bool) -> u64 {
    if reads_known_nodes { mark(&assignment_digest(parts.digests())) } else { 0 }
}

impl Revision {
    pub fn new(own: u64, spec_mark: u64, snapshot: &Snapshot, name: &NodeName) -> Self {
        let own = own.wrapping_add(snapshot.key_mark(name).into());
        Self { own: own as u16, spec: spec_mark, known_nodes: mark(&snapshot.known_digest_for(name)) }
    }
}

impl From<Revision> for u64 {
    fn from(Revision { own, spec, known_nodes }: Revision) -> Self {
        (known_nodes << MARK_BITS | spec) << u16::BITS | Self::from(own)
    }
}

impl From<u64> for Revision {
    fn from(number: u64) -> Self {
        let marks = number >> u16::BITS;
        Self { own: number as u16, spec: marks & MARK_MASK, known_nodes: marks >> MARK_BITS }
    }
}

/// `snapshot` is of the generation that the node reported on. With `is_exact`, it tells `Lag::Spec` from `Lag::KnownNodes`,
/// at the cost of rendering the spec.
pub fn lag(snapshot: &Snapshot, node: &Node, own: u64, reported: Revision, is_exact: bool) -> Option<Lag> {
    let due = Revision::new(own, reported.spec, snapshot, &node.name);
    if reported.own != due.own {
        return Some(Lag::SecretOrKey);
    }
    let is_server = snapshot.inventory().serves_directory(&node.name);
    let is_other_spec =
        || (is_exact || is_server) && reported.spec != 0 && reported.spec != due_spec_mark(snapshot, node);
    (reported != due).then(|| match is_other_spec() {
        true if is_server => Lag::DirectoryAccounts,
        true => Lag::Spec,
        false => Lag::KnownNodes,
    })
}

fn due_spec_mark(snapshot: &Snapshot, node: &Node) -> u64 {
    let own = (snapshot.known_nodes().address(node), snapshot.known_nodes().family(node));
    if let Some((_, mark)) = lock(&snapshot.spec_marks).get(&node.name).filter(|(known, _)| *known == own) {
        return *mark;
    }
    let resolved = snapshot.resolve_to_send(node).ok();
    let mark =
        resolved.and_then(|it| Some(spec_mark(&Parts::of_spec(it.spec).ok()?, it.reads_known_nodes))).unwrap_or(0);
    lock(&snapshot.spec_marks).insert(node.name.clone(), (own, mark));
    mark
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_survive_as_one_number_and_a_plain_count_is_itself() {
        let full = Revision { own: u16::MAX - 1, spec: MARK_MASK - 2, known_nodes: MARK_MASK - 3 };
        assert_eq!(Revision::from(u64::from(full)), full);
        assert_eq!(Revision::from(7), Revision { own: 7, spec: 0, known_nodes: 0 });
    }
}
