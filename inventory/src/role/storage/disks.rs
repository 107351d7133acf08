//! `disks`.

use std::time::Duration;

use muster_proto::spec::{Blank, DevicePattern, Disk, Filesystem, Layout};

use super::mounts::read_options;
use crate::{
    keys::{
        Keys,
        Shape::{self, *},
        key,
    },
    reader::Read,
    role::RoleReader,
    yaml::Yaml,
};

pub const DISK: Keys = Keys {
    of: "a disk",
    known: &[
        key("devices", Texts, "Paths or globs under /dev."),
        key("count", Count, "How many devices to wait for."),
        key("layout", Choice(&LAYOUTS), "How the devices are joined."),
        key("fs", Choice(&FILESYSTEMS), "The filesystem."),
        key("options", Text, "Mount options."),
        key("mode", Text, "Octal, such as \"0640\"."),
        key("quota", Text, "Each user's limit, such as 50G."),
        key("ephemeral", Flag, "The devices may come back blank."),
        key("adopt", Flag, "Mounts what is there, and never formats."),
        key("blank", Choice(&BLANKS), "What counts as a blank device."),
        key("wait", Shape::Duration, "How long to wait for the devices. Default: 5m."),
    ],
};
const LAYOUTS: [(&str, Layout); 3] = [("single", Layout::Single), ("lvm", Layout::Lvm), ("raid0", Layout::Raid0)];
const FILESYSTEMS: [(&str, Filesystem); 2] = [("xfs", Filesystem::Xfs), ("ext4", Filesystem::Ext4)];
const BLANKS: [(&str, Blank); 2] = [("zeros", Blank::Zeros), ("no-signature", Blank::NoSignature)];
const DEFAULT_WAIT: Duration = Duration::from_secs(300);

pub fn read_disk(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Disk> {
    let yaml = r.fields(yaml, &DISK)?;
    let disk = Disk {
        devices: r.non_empty_list(r.required(yaml, "devices", DISK.of), |pattern| read_pattern(r, pattern)),
        count: yaml.get("count").and_then(|count| r.number(count, 1, 256)),
        layout: yaml.get("layout").and_then(|layout| r.choice(layout, &LAYOUTS)).unwrap_or_default(),
        fs: yaml.get("fs").and_then(|fs| r.choice(fs, &FILESYSTEMS)),
        options: yaml.get("options").and_then(|options| read_options(r, options)),
        mode: yaml.get("mode").and_then(|mode| r.mode(mode)),
        quota: yaml.get("quota").and_then(|quota| r.parse(quota)),
        ephemeral: r.flag(yaml.get("ephemeral"), false),
        adopt: r.flag(yaml.get("adopt"), false),
        blank: yaml.get("blank").and_then(|blank| r.choice(blank, &BLANKS)).unwrap_or_default(),
        wait_seconds: yaml.get("wait").and_then(|wait| r.duration(wait)).unwrap_or(DEFAULT_WAIT).as_secs(),
    };
    // Another role may yet change either side of a conflict.
    if r.is_complete() {
        check_conflicts(r, yaml, &disk);
    }
    Some(disk)
}

/// Refuses globs that would match other disks than their writer meant.
fn read_pattern(r: &RoleReader<'_>, yaml: &Yaml) -> Option<DevicePattern> {
    let text = r.text(yaml)?;
    let mut sets = text.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0.as_bytes()));
    let counts_past_nine =
        |part: &[u8]| matches!(part, [b'0'..=b'9', b'-', b'0'..=b'9', b'0'..=b'9', ..] if part.get(4) != Some(&b'-'));
    if sets.any(|set| (0..set.len()).any(|start| counts_past_nine(&set[start..]))) || text.contains('{') {
        return r
            .fail(yaml.at, "this is a glob, in which `[…]` is one character: write `lun1[0-5]`, or list the devices");
    }
    r.parse_text(yaml.at, &text)
}

fn check_conflicts(r: &RoleReader<'_>, yaml: &Yaml, disk: &Disk) {
    let refuse = |key: &str, message: &str| yaml.get(key).into_iter().for_each(|it| r.report(it.at, message.into()));
    if disk.adopt {
        for key in ["layout", "quota", "blank"].into_iter().chain(disk.ephemeral.then_some("ephemeral")) {
            refuse(key, &format!("`adopt` mounts a filesystem as it is, so `{key}` cannot go with it"));
        }
        return;
    }
    if disk.fs == Some(Filesystem::Ext4) {
        refuse("quota", "`quota` needs `fs: xfs`, since ext4 has no limit that holds for every user");
    }
    // A `layout` that could not be read has been reported already.
    if yaml.get("layout").is_none_or(|layout| layout.as_str() == Some("single")) {
        for (key, number) in [("devices", disk.devices.len()), ("count", disk.count.unwrap_or(1))] {
            if number > 1 {
                refuse(key, "several devices need `layout: lvm` or `layout: raid0`");
            }
        }
    }
}
