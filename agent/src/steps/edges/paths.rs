//! The edges among disks, mounts, exports and files, which follow from where their paths lie in one tree.

use std::path::Path;

use muster_proto::StepName::{Disks, Exports, Files, Mounts};

use super::Edges;
use crate::{
    engine::{Dependency, Key, after, needs},
    steps::{accounts::home, files, mounts},
};

fn is_point(key: &Key) -> bool {
    matches!(key.step, Disks | Mounts)
}

fn is_within(path: &str, directory: &str) -> bool {
    Path::new(path).starts_with(directory)
}

impl Edges<'_> {
    /// The spec's disks and mounts that `path` lies on.
    pub(super) fn points_around(&self, path: &str) -> impl Iterator<Item = Key> {
        mounts::points(self.spec).filter(move |point| is_within(path, &point.item))
    }

    fn dropped_paths(&self) -> impl Iterator<Item = &Key> {
        self.dropped
            .iter()
            .filter(|key| matches!(key.step, Disks | Exports | Mounts | Files) && key.item.starts_with('/'))
    }

    fn was_directory(&self, key: &Key) -> bool {
        key.step == Files && files::was_directory(self.context, key)
    }

    /// Dropped mounts that `path` lies on, and dropped files that stand where it needs a directory.
    fn dropped_in_the_way(&self, path: &str) -> impl Iterator<Item = Key> {
        let ancestors = Path::new(path).ancestors().filter_map(Path::to_str);
        let keys = ancestors.flat_map(|ancestor| [Disks, Mounts, Files].map(|step| Key::new(step, ancestor)));
        keys.filter(move |key| {
            self.dropped.contains(key) && (is_point(key) || key.item != path && !self.was_directory(key))
        })
    }

    /// Whether the earlier spec had this mount point too, on the same mounts as now.
    fn is_in_place(&self, point: &Key) -> bool {
        self.points_around(&point.item).all(|around| self.traced.contains(&around))
            && self.dropped_in_the_way(&point.item).next().is_none()
    }

    /// What is written before its mounts are in place ends up hidden on the root disk.
    pub fn of_path(&self, path: &str) -> Vec<Dependency> {
        self.points_around(path).map(needs).chain(self.dropped_in_the_way(path).map(after)).collect()
    }

    /// A new mount would hide what the spec has dropped from beneath it, so that goes first.
    pub fn of_mount_point(&self, key: &Key) -> Vec<Dependency> {
        let mut edges = self.of_path(&key.item);
        edges.retain(|edge| edge.on != *key);
        if !self.is_in_place(key) {
            edges.extend(self.dropped_paths().filter(|it| is_within(&it.item, &key.item)).cloned().map(after));
        }
        edges
    }

    /// A directory comes before what is in it, and a file takes a directory's place once that is empty.
    pub(super) fn of_file_in_tree(&self, path: &str) -> Vec<Dependency> {
        let is_directory = |path: &str| self.spec.files.get(path).is_some_and(|file| file.is_directory());
        let directories = Path::new(path).ancestors().skip(1).filter_map(Path::to_str).filter(|it| is_directory(it));
        // Otherwise a home would be made here first, and belong to root.
        let homes = home::items(self.context).filter(|home| home != path && is_within(path, home));
        let mut edges: Vec<_> =
            directories.map(str::to_owned).chain(homes).map(|it| needs(Key::new(Files, it))).collect();
        if self.spec.files.contains_key(path) && !is_directory(path) {
            edges.extend(self.dropped_paths().filter(|it| is_within(&it.item, path)).cloned().map(after));
        }
        edges
    }

    /// It is undone on the mounts where it was done, and after what was done within it.
    pub(super) fn of_dropped_path(&self, key: &Key) -> Vec<Dependency> {
        let mut edges: Vec<_> = self.points_around(&key.item).filter(|it| self.is_in_place(it)).map(needs).collect();
        if is_point(key) || self.was_directory(key) {
            let goes_first = |other: &&Key| match other.item == key.item {
                true => is_point(key) && !is_point(other),
                false => is_within(&other.item, &key.item),
            };
            edges.extend(self.dropped_paths().filter(goes_first).cloned().map(after));
        }
        edges
    }
}
