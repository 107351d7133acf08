//! Which of the spec's disks and mounts a path lies on.

use std::path::{Path, PathBuf};

use muster_proto::{
    Spec, StepName,
    spec::{Mount, Source},
};

use crate::engine::Key;

/// Held ones included.
pub fn points(spec: &Spec) -> impl Iterator<Item = Key> {
    let held = spec.held.iter().filter(|hold| matches!(hold.step, StepName::Mounts | StepName::Disks));
    (spec.disks.keys().map(|point| Key::new(StepName::Disks, point.as_str())))
        .chain(spec.mounts.keys().map(|point| Key::new(StepName::Mounts, point.as_str())))
        .chain(held.map(|hold| Key::new(hold.step, &hold.item)))
}

/// The innermost of those that `path` lies on.
pub fn point_under(spec: &Spec, path: &str) -> Option<String> {
    points(spec).map(|point| point.item).filter(|point| Path::new(path).starts_with(point)).max()
}

/// Whether `path` lies on the mount point, also by way of binds.
fn rests_on(spec: &Spec, path: &str, point: &str) -> bool {
    let mut paths = vec![path];
    // Each round follows one more bind, so even binds that lead in a circle come to an end.
    for _ in 0..=spec.mounts.len() {
        let holds_one = |point: &str| paths.iter().any(|path| Path::new(path).starts_with(point));
        if holds_one(point) {
            return true;
        }
        let around = spec.mounts.iter().filter(|(point, _)| holds_one(point.as_str()));
        paths = around.filter_map(|(_, mount)| bound_from(mount)).collect();
    }
    false
}

/// Whether `path` can be reached only once the network is up.
pub fn is_remote(spec: &Spec, path: &str) -> bool {
    spec.mounts.iter().any(|(point, mount)| mount.source.server().is_some() && rests_on(spec, path, point.as_str()))
}

/// Whether `path` may be missing at boot until the agent has made its disk again.
pub fn is_ephemeral(spec: &Spec, path: &str) -> bool {
    spec.disks.iter().any(|(point, disk)| disk.ephemeral && rests_on(spec, path, point.as_str()))
}

/// Where `path` leads once binds are followed, and the server's mount that it then lies on.
pub fn origin<'a>(spec: &'a Spec, path: &str) -> (String, Option<&'a Source>) {
    let mut path = PathBuf::from(path);
    for _ in 0..=spec.mounts.len() {
        let around =
            spec.mounts.iter().rev().find_map(|(point, it)| Some((path.strip_prefix(point.as_str()).ok()?, it)));
        match around {
            Some((rest, Mount { source: Source::Bind(source), .. })) => {
                path = source.as_path().iter().chain(rest).collect()
            }
            other => return (path.display().to_string(), other.map(|(_, mount)| &mount.source)),
        }
    }
    (path.display().to_string(), None)
}

fn bound_from(mount: &Mount) -> Option<&str> {
    if let Source::Bind(source) = &mount.source { Some(source.as_str()) } else { None }
}
