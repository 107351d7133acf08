//! Whether a node's disks, mounts and exports fit together in one tree.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::{
    AbsolutePath,
    spec::{Disk, Export, Mount, Source},
};

use crate::{reader::Read, role::RoleReader, yaml::Yaml};

type ByPath<T> = BTreeMap<AbsolutePath, T>;

/// Covering one of these, or a directory above it, would take the system, the agent or the admin's home away.
const NEEDED: [&str; 11] = [
    "/etc/muster",
    "/etc/ssh",
    "/etc/systemd/system",
    "/usr/bin",
    "/usr/lib",
    "/usr/local/bin",
    muster_proto::AGENT_STATE,
    "/var/home",
    "/dev",
    "/proc",
    "/run",
];

pub fn check_tree(
    r: &RoleReader<'_>,
    config: &Yaml,
    disks: &ByPath<Disk>,
    mounts: &ByPath<Mount>,
    exports: &ByPath<Export>,
) {
    if !r.is_complete() {
        return;
    }
    let refuse = |step: &str, path: &AbsolutePath, message: String| {
        let entry = config.get(step).and_then(Yaml::as_map).and_then(|items| items.get(path.as_str()));
        r.report(entry.map_or(config.at, |entry| entry.key_at), message);
    };
    let points = || disks.keys().map(|path| ("disks", path)).chain(mounts.keys().map(|path| ("mounts", path)));
    for (step, path) in points() {
        if let Some(needed) = NEEDED.iter().find(|needed| std::path::Path::new(needed).starts_with(path.as_path())) {
            refuse(step, path, format!("a filesystem on {path} would hide {needed}, which the node needs"));
        } else if path.as_str().ends_with([' ', '\\']) {
            refuse(step, path, "systemd cannot mount on a path that ends with a space or a backslash".into());
        }
    }
    for (path, disk) in disks {
        let shares_a_pattern = |(_, other): &(_, &Disk)| other.devices.iter().any(|one| disk.devices.contains(one));
        if let Some(outer) = mounts.keys().find(|point| path.is_within(point)) {
            refuse("disks", path, format!("a disk cannot be at or within the mount {outer}"));
        } else if let Some((other, _)) = disks.range::<AbsolutePath, _>(..path).find(shares_a_pattern) {
            refuse("disks", path, format!("{path} and {other} name the same devices"));
        }
    }
    if let Some(path) = mounts.keys().find(|path| needs_itself(mounts, path)) {
        refuse("mounts", path, format!("{path} is bound from a directory that is there only once {path} is mounted"));
    }
    for (path, export) in exports {
        if export.mode.zip(disks.get(path).and_then(|disk| disk.mode)).is_some_and(|(one, other)| one != other) {
            refuse("exports", path, format!("{path} has one `mode` here and another in `disks`"));
        }
        let point = points().map(|(_, point)| point).filter(|point| path.is_within(point)).max();
        // nfs-utils does not escape the path of its `mountpoint=` option.
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+@".contains(c));
        if let Some(point) = point.filter(|point| *point != path && !is_plain(point.as_str())) {
            refuse(
                "exports",
                path,
                format!("the NFS server cannot watch a mount point named {point:?}", point = point.as_str()),
            );
        }
    }
}

fn needs_itself(mounts: &ByPath<Mount>, start: &AbsolutePath) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
    while let Some(path) = open.pop() {
        let is_needed = |point: &&AbsolutePath| {
            *point != path && path.is_within(point)
                || matches!(&mounts[path].source, Source::Bind(source) if source.is_within(point))
        };
        open.extend(mounts.keys().filter(is_needed).filter(|point| seen.insert(*point)));
    }
    seen.contains(start)
}
