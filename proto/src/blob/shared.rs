//! A value in a spec that may be large, and that many nodes' specs have in common.

use std::{
    collections::BTreeMap,
    fmt,
    net::Ipv6Addr,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use super::{Blob, Digest};

/// Up to this size, a value is cheap enough to compare and to print for each node.
const LONGEST_UNABRIDGED: usize = 4 << 10;

/// Copying, comparing and hashing it cost the same at any size, once it has been encoded.
#[derive(Default)]
pub struct Shared<T>(Arc<(T, OnceLock<Blob>)>);

/// How a shared value travels.
pub trait Encoded: Default {
    fn encode(&self) -> Bytes;

    fn decode(bytes: &Bytes) -> Option<Self>;

    /// A short value that differs whenever the digest does. `None` for one that is compared entry by entry.
    fn stand_in(digest: &Digest) -> Option<Self>;
}

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new((value, OnceLock::new())))
    }
}

impl<T: Encoded> Shared<T> {
    fn blob(&self) -> &Blob {
        self.0.1.get_or_init(|| Blob::new(self.encode()))
    }
}

/// A shared value of any type.
pub(crate) trait Slot {
    /// Leaves the empty value behind.
    fn take(&mut self) -> Blob;

    fn put(&mut self, blob: &Blob) -> Option<()>;

    /// `None` for a value that is cheap to compare and to print.
    fn long_digest(&self) -> Option<Digest>;

    fn abridge(&mut self);
}

impl<T: Encoded> Slot for Shared<T> {
    fn take(&mut self) -> Blob {
        std::mem::take(self).blob().clone()
    }

    fn put(&mut self, blob: &Blob) -> Option<()> {
        *self = Self(Arc::new((T::decode(blob.bytes())?, blob.clone().into())));
        Some(())
    }

    fn long_digest(&self) -> Option<Digest> {
        Some(self.blob()).filter(|blob| blob.bytes().len() > LONGEST_UNABRIDGED).map(|blob| *blob.digest())
    }

    fn abridge(&mut self) {
        let is_one_nodes_own = Arc::strong_count(&self.0) == 1;
        if let Some(stand_in) = self.long_digest().filter(|_| !is_one_nodes_own).as_ref().and_then(T::stand_in) {
            *self = Self::new(stand_in);
        }
    }
}

impl Encoded for Bytes {
    fn encode(&self) -> Bytes {
        self.clone()
    }

    fn decode(bytes: &Bytes) -> Option<Self> {
        Some(bytes.clone())
    }

    fn stand_in(digest: &Digest) -> Option<Self> {
        Some(Self::copy_from_slice(digest))
    }
}

impl Encoded for Arc<str> {
    fn encode(&self) -> Bytes {
        Bytes::from_owner(Arc::<[u8]>::from(self.clone()))
    }

    fn decode(bytes: &Bytes) -> Option<Self> {
        str::from_utf8(bytes).ok().map(Into::into)
    }

    fn stand_in(digest: &Digest) -> Option<Self> {
        Some(format!("{digest:x?}").into())
    }
}

fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

impl Encoded for Vec<IpNet> {
    fn encode(&self) -> Bytes {
        to_json(self)
    }

    fn decode(bytes: &Bytes) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    fn stand_in(digest: &Digest) -> Option<Self> {
        Some(digest.as_chunks::<16>().0.iter().map(|half| IpNet::V6(Ipv6Addr::from(*half).into())).collect())
    }
}

impl<K: Ord + Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Encoded for BTreeMap<K, V> {
    fn encode(&self) -> Bytes {
        to_json(self)
    }

    fn decode(bytes: &Bytes) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    fn stand_in(_: &Digest) -> Option<Self> {
        None
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Encoded> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.blob() == other.blob()
    }
}

impl<T: Encoded> Eq for Shared<T> {}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::new)
    }
}

impl From<&str> for Shared<Arc<str>> {
    fn from(text: &str) -> Self {
        Self::new(text.into())
    }
}

impl From<Vec<u8>> for Shared<Bytes> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes.into())
    }
}
