//! Brings a node's parts up to date, as those of one update arrive.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use prost::Message;

use super::{Blob, Digest, Error, Parts, assignment_digest, packing::short_name};
use crate::{
    compression::decompress,
    v1::{Delta, Packing, Part, Update},
};

/// Each part counts as soon as it is whole, so a transfer that is cut short need not start again.
pub struct Unpacker<'a, F> {
    parts: &'a mut Parts,
    /// Also those that this update has replaced.
    by_digest: HashMap<Digest, Blob>,
    elsewhere: F,
    /// The part whose chunks are arriving.
    open: Option<Arriving>,
}

struct Arriving {
    head: Part,
    /// If its bytes are known without its data.
    known: Option<Blob>,
    chunks: Vec<Bytes>,
}

impl<'a, F: FnMut(&Digest) -> Option<Blob>> Unpacker<'a, F> {
    /// `elsewhere` may find a part's bytes by their digest, outside `parts`.
    pub fn new(parts: &'a mut Parts, elsewhere: F) -> Self {
        let by_digest = parts.0.values().map(|blob| (*blob.digest(), blob.clone())).collect();
        Self { parts, by_digest, elsewhere, open: None }
    }

    pub fn add(&mut self, mut part: Part) -> Result<(), Error> {
        let (data, continues) = (std::mem::take(&mut part.data), part.continues);
        let mut arriving = self.open.take().unwrap_or_else(|| {
            let digest = Digest::try_from(&part.digest[..]).ok();
            let known =
                digest.and_then(|digest| self.by_digest.get(&digest).cloned().or_else(|| (self.elsewhere)(&digest)));
            Arriving { head: part, known, chunks: Vec::new() }
        });
        arriving.chunks.extend(arriving.known.is_none().then_some(data));
        if continues {
            self.open = Some(arriving);
            return Ok(());
        }
        let Arriving { head, known, chunks } = arriving;
        let blob = known.or_else(|| self.unpack(&head, chunks.concat()));
        let is_right = |blob: &Blob| head.digest.is_empty() || head.digest == blob.digest();
        let Some(blob) = blob.filter(is_right) else { return Err(Error::Damaged(head.name)) };
        self.by_digest.insert(*blob.digest(), blob.clone());
        self.parts.0.insert(head.name, blob);
        Ok(())
    }

    fn unpack(&self, head: &Part, data: Vec<u8>) -> Option<Blob> {
        Some(Blob::new(match Packing::try_from(head.packing).ok()? {
            Packing::Plain => data,
            Packing::Compressed => decompress(&data, &[]).ok()?,
            Packing::Delta => Delta::decode(&*data).ok()?.apply(self.parts.0.get(&head.name)?.bytes())?,
            Packing::Held => return None,
        }))
    }

    /// Adds the parts that the update holds itself, and proves the result. Returns the update without them.
    pub fn finish(mut self, mut update: Update) -> Result<Update, Error> {
        std::mem::take(&mut update.parts).into_iter().try_for_each(|part| self.add(part))?;
        let dropped: HashSet<_> = std::mem::take(&mut update.dropped_parts).into_iter().collect();
        self.parts.0.retain(|name, _| dropped.is_empty() || !dropped.contains(&short_name(name)));
        if self.open.is_some() || assignment_digest(self.parts.digests()) != update.assignment_digest {
            return Err(Error::Mismatch);
        }
        Ok(Update { parts_to_fetch: 0, ..update })
    }
}
