//! Bytes with their digest. Every node that has them shares one copy, and one of each packed form.

mod delta;
mod shared;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use prost::Message;
pub use shared::Shared;
pub(crate) use shared::Slot;

use crate::{
    compression::compress,
    lock,
    v1::{Delta, Packing},
};

/// Anything shorter gains too little to pay for the work.
const SHORTEST_DELTA: usize = 256;
const SHORTEST_COMPRESSED: usize = 8 << 10;

pub type Digest = [u8; 32];

pub(crate) fn sha256(bytes: &[u8]) -> Digest {
    let mut sum = Digest::default();
    sum.copy_from_slice(digest(&SHA256, bytes).as_ref());
    sum
}

/// Enough to tell what a node holds. The node checks the whole digests.
pub fn shorten(&[a, b, c, d, e, f, g, h, ..]: &Digest) -> u64 {
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}

#[derive(Clone)]
pub struct Blob(Arc<Inner>);

struct Inner {
    bytes: Bytes,
    digest: Digest,
    /// By the short digest of the version that they start from. It is locked while one is made, so each is made once.
    packed: Mutex<HashMap<Option<u64>, (Packing, Bytes)>>,
}

impl Blob {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self(Arc::new(Inner { digest: sha256(&bytes), bytes, packed: Mutex::default() }))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    pub fn digest(&self) -> &Digest {
        &self.0.digest
    }

    fn is_short_for(&self, held: Option<u64>) -> bool {
        self.bytes().len() < if held.is_some() { SHORTEST_DELTA } else { SHORTEST_COMPRESSED }
    }

    pub(crate) fn is_packed_for(&self, held: Option<u64>) -> bool {
        self.is_short_for(held) || self.0.packed.try_lock().is_ok_and(|packed| packed.contains_key(&held))
    }

    /// The shortest form for a node whose version has the short digest `held`. `earlier` looks for that version.
    pub(crate) fn pack(&self, held: Option<u64>, earlier: impl FnOnce() -> Option<Self>) -> (Packing, Bytes) {
        let plain = (Packing::Plain, self.bytes().clone());
        if self.is_short_for(held) {
            return plain;
        }
        let mut packed = lock(&self.0.packed);
        if let Some(known) = packed.get(&held) {
            return known.clone();
        }
        let earlier = held.and_then(|held| earlier().filter(|blob| shorten(blob.digest()) == held));
        let (from, packing) = if earlier.is_some() { (held, Packing::Delta) } else { (None, Packing::Compressed) };
        let data = || match &earlier {
            Some(earlier) => Delta::between(earlier.bytes(), self.bytes()).map(|delta| delta.encode_to_vec()),
            None => compress(self.bytes(), &[]),
        };
        let make = || match data() {
            // A form that is nearly as long would only double the memory.
            Ok(data) if data.len() < self.bytes().len() / 10 * 9 => (packing, data.into()),
            _ => plain,
        };
        packed.entry(from).or_insert_with(make).clone()
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

/// It may hold a secret.
impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.bytes().len())
    }
}
