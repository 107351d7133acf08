//! Works out the least that gives a node the parts it lacks.

use std::collections::HashSet;

use super::Parts;
use crate::{
    blob::{Blob, sha256, shorten},
    v1::{HeldParts, Packing, Part},
};

const CHUNK_BYTES: usize = 32 << 10;
/// A part up to this size costs about as much to name by its digest as to send.
const TINY_BYTES: usize = 32;
/// A plain part up to this size goes without its digest. That of the assignment covers it.
const SHORT_BYTES: usize = 1 << 10;

pub(super) fn short_name(name: &str) -> u64 {
    shorten(&sha256(name.as_bytes()))
}

/// The short name and digest of each part that a node holds, in the order of the names. A controller keeps one for
/// each stream, so it is as small as can be.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Held(Vec<(u64, u64)>);

impl From<HeldParts> for Held {
    fn from(held: HeldParts) -> Self {
        Self(held.digests.into_iter().collect())
    }
}

impl From<&Parts> for HeldParts {
    fn from(parts: &Parts) -> Self {
        Self { digests: parts.digests().map(|(name, digest)| (short_name(name), shorten(digest))).collect() }
    }
}

impl Held {
    fn place(&self, name: &str) -> Result<usize, (usize, u64)> {
        let name = short_name(name);
        self.0.binary_search_by_key(&name, |(name, _)| *name).map_err(|place| (place, name))
    }

    fn digest_of(&self, name: &str) -> Option<u64> {
        self.place(name).ok().map(|place| self.0[place].1)
    }

    pub fn has(&self, name: &str, blob: &Blob) -> bool {
        self.digest_of(name) == Some(shorten(blob.digest()))
    }

    /// Whether `pack` would compress nothing, and look for nothing.
    pub fn packs_quickly(&self, parts: &Parts) -> bool {
        parts.0.iter().all(|(name, blob)| {
            let held = self.digest_of(name);
            held == Some(shorten(blob.digest())) || blob.is_packed_for(held)
        })
    }

    /// Packs those of the parts that the node lacks, and counts them as held. `earlier` looks for what it has by a name.
    pub fn pack(&mut self, parts: &Parts, mut earlier: impl FnMut(&str) -> Option<Blob>) -> Vec<Part> {
        let mut digests: HashSet<_> = self.0.iter().map(|(_, digest)| *digest).collect();
        let mut packed = Vec::new();
        for (name, blob) in &parts.0 {
            let (digest, place) = (shorten(blob.digest()), self.place(name));
            let held = place.ok().map(|place| self.0[place].1);
            if held == Some(digest) {
                continue;
            }
            let (packing, data) = match digests.insert(digest) || blob.bytes().len() <= TINY_BYTES {
                true => blob.pack(held, || earlier(name)),
                false => (Packing::Held, Default::default()),
            };
            match place {
                Ok(place) => self.0[place].1 = digest,
                Err((place, name)) => self.0.insert(place, (name, digest)),
            }
            let is_short = packing == Packing::Plain && data.len() <= SHORT_BYTES;
            let digest = if is_short { Vec::new() } else { blob.digest().into() };
            packed.push(Part { name: name.clone(), packing: packing.into(), digest, data, continues: false });
        }
        packed
    }

    /// Returns the short names of all other parts, which no longer count as held.
    pub fn keep_only<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> Vec<u64> {
        let kept: HashSet<_> = names.into_iter().map(short_name).collect();
        let dropped = self.0.extract_if(.., |(name, _)| !kept.contains(name)).map(|(name, _)| name).collect();
        self.0.shrink_to_fit();
        dropped
    }
}

/// Cuts long parts into messages of a bounded size. It copies no data.
pub fn in_chunks(parts: Vec<Part>) -> impl Iterator<Item = Part> {
    parts.into_iter().flat_map(|part| {
        let mut rest = Some(part);
        std::iter::from_fn(move || {
            let mut part = rest.take()?;
            if part.data.len() > CHUNK_BYTES {
                rest = Some(Part { data: part.data.split_off(CHUNK_BYTES), ..Part::default() });
                part.continues = true;
            }
            Some(part)
        })
    })
}
