//! What an item of `files` remembers. A plain file or a link needs nothing beyond the ledger's copy of what it replaced.

use muster_proto::spec::File;
use serde::{Deserialize, Serialize};

use crate::{engine::Key, host::Access, plan::Context};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Note {
    /// A directory, where there was none.
    Nothing,
    /// A directory, and how it was before.
    Directory(Access),
    /// The path has been found empty, or emptied.
    Absent,
    Block {
        made_file: bool,
    },
    Download {
        is_unpacked: bool,
        /// Of all that was asked for, once it is in place.
        fingerprint: String,
    },
}

impl Note {
    pub fn of(context: &Context, key: &Key) -> Option<Self> {
        serde_json::from_str(&context.ledger.read(|records| records.note(key))?).ok()
    }

    /// Otherwise what it speaks of is undone first.
    pub fn is_about(&self, file: &File) -> bool {
        match self {
            Self::Nothing | Self::Directory(_) => file.directory,
            Self::Absent => file.absent,
            Self::Block { .. } => file.block,
            Self::Download { is_unpacked, .. } => file.download.as_ref().is_some_and(|it| it.unpack == *is_unpacked),
        }
    }
}

pub fn was_directory(context: &Context, key: &Key) -> bool {
    matches!(
        Note::of(context, key),
        Some(Note::Nothing | Note::Directory(_) | Note::Download { is_unpacked: true, .. })
    )
}
