//! Notices what someone has done to a file since the agent left it, and keeps that before it is overwritten.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use muster_proto::{plain_text, spec::Source};

use super::{Context, block};
use crate::{engine::Key, host::Entry, state::Left};

const EMPTIED_AT_BOOT: [&str; 4] = ["/run", "/var/run", "/tmp", "/dev"];

/// An edit that is about to be undone.
pub(super) struct Edit {
    what: String,
    kept: Option<String>,
}

fn short_digest(content: &[u8]) -> String {
    hex::encode(&digest(&SHA256, content).as_ref()[..16])
}

/// With `is_block`, only Muster's own lines count.
pub fn left(entry: Option<&Entry>, is_block: bool) -> Left {
    match entry {
        None => Left::Nothing,
        Some(Entry::Link { target }) => Left::Link(target.clone()),
        Some(Entry::File { content, .. }) if is_block => Left::Block(short_digest(&block::musters_lines(content))),
        Some(Entry::File { content, access }) => Left::File(short_digest(content), *access),
    }
}

/// Numbers only, since a line may hold a secret.
fn lines_changed(before: &[u8], after: &[u8]) -> String {
    let mut surplus = HashMap::<_, i64>::new();
    for (content, sign) in [(before, -1), (after, 1)] {
        content.split_inclusive(|byte| *byte == b'\n').for_each(|line| *surplus.entry(line).or_default() += sign);
    }
    let total = |sign: i64| surplus.values().map(|count| (count * sign).max(0)).sum::<i64>();
    format!(" (lines: +{} -{})", total(1), total(-1))
}

/// Completes "PATH ...". `None` if it stands as it was left.
fn describe(was: &Left, found: Option<&Entry>, wanted: Option<&Entry>) -> Option<String> {
    let now = left(found, matches!(was, Left::Block(_)));
    Some(match (was, &now) {
        _ if *was == now => return None,
        (_, Left::Nothing) => "was removed".into(),
        (_, Left::Link(target)) => format!("was made a link to {target}"),
        (Left::Nothing, _) => "had come back".into(),
        (Left::Link(_), _) => "was made a file".into(),
        (Left::File(then, due), Left::File(digest, access)) if then == digest => match access.owner {
            _ if access.satisfies(*due) => return None,
            Some(owner) if access.mode == due.mode => format!("was given the owner {}:{}", owner.uid, owner.gid),
            _ => format!("was given the mode {:04o}", access.mode),
        },
        _ => match (wanted, found) {
            (Some(Entry::File { content: before, .. }), Some(Entry::File { content: after, .. }))
                if left(wanted, matches!(was, Left::Block(_))) == *was =>
            {
                format!("was edited{}", lines_changed(before, after))
            }
            _ => "was edited".into(),
        },
    })
}

impl Context {
    /// Call it before `path` is replaced with `wanted`. If no copy can be kept, the path must stay as it is.
    pub(super) fn keep_edit(&self, path: &str, wanted: Option<&Entry>) -> Result<Option<Edit>> {
        let (drift, found) = (&self.ledger.drift, self.host.read(path)?);
        let is_lost = |content: &Vec<u8>| !matches!(wanted, Some(Entry::File { content: next, .. }) if next == content);
        let keep = || match &found {
            Some(Entry::File { content, .. }) if is_lost(content) => drift.keep_bytes(path, content.clone()).map(Some),
            _ => Ok(None),
        };
        let Some(was) = drift.left_at(path) else {
            // The ledger keeps what was there first. What has been there since may be anyone's.
            let is_owned = self.ledger.read(|records| records.owner(path).is_some());
            return if is_owned { keep().map(|_| None) } else { Ok(None) };
        };
        let what = describe(&was, found.as_ref(), wanted).filter(|_| found.is_some() || !self.is_emptied_at_boot(path));
        let Some(what) = what else { return Ok(None) };
        let has_same_content =
            matches!((&was, left(found.as_ref(), false)), (Left::File(a, _), Left::File(b, _)) if *a == b);
        Ok(Some(Edit { what: format!("{path} {what}"), kept: if has_same_content { None } else { keep()? } }))
    }

    pub(super) fn note_edit(&self, key: &Key, edit: Option<Edit>) {
        if let Some(Edit { what, kept }) = edit {
            self.note_repair(key, &what, kept);
        }
    }

    pub fn note_repair(&self, key: &Key, what: &str, kept: Option<String>) {
        self.ledger.drift.note_repair(key, plain_text(&self.desired.redact(what), 300), kept);
    }

    pub fn is_emptied_at_boot(&self, path: &str) -> bool {
        let spec = &self.desired.spec;
        let in_memory = spec.mounts.iter().filter(|(_, mount)| mount.source == Source::Tmpfs).map(|(point, _)| point);
        let points = in_memory.chain(spec.disks.iter().filter(|(_, disk)| disk.ephemeral).map(|(point, _)| point));
        points.map(|point| point.as_str()).chain(EMPTIED_AT_BOOT).any(|point| Path::new(path).starts_with(point))
    }
}
