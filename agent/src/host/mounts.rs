//! What is mounted, and who uses it. Nothing here touches a mounted filesystem, which may hang.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use muster_proto::v1::MountedFilesystem;

use super::{Access, Entry, Host};

/// Holds a file for each path whose mounts are set aside, with how many they are.
const SET_ASIDE: &str = "/run/muster-covered";

/// In the order in which they were mounted.
pub fn table(host: &Host) -> Result<Vec<MountedFilesystem>> {
    let bytes = fs::read(host.observed("/proc/self/mountinfo")).context("read /proc/self/mountinfo")?;
    Ok(String::from_utf8_lossy(&bytes).lines().filter_map(parse_line).collect())
}

/// The uppermost filesystem on `path`. An automount that waits for its first use is none, nor is one that is set aside.
pub fn mounted_at(host: &Host, path: &str) -> Result<Option<MountedFilesystem>> {
    Ok(layers(host, path)?.into_iter().skip(count_set_aside(host, path)?).last())
}

fn layers(host: &Host, path: &str) -> Result<Vec<MountedFilesystem>> {
    Ok(table(host)?.into_iter().filter(|mounted| mounted.path == path && mounted.r#type != "autofs").collect())
}

fn record_of(path: &str) -> String {
    format!("{SET_ASIDE}/{}", super::systemd::escape_path(path))
}

fn count_set_aside(host: &Host, path: &str) -> Result<usize> {
    Ok(host.read_text(&record_of(path))?.parse().unwrap_or(0))
}

/// For the rest of this boot, what is mounted on `path` now counts as the bare directory.
pub fn set_aside(host: &Host, path: &str) -> Result<()> {
    let content = layers(host, path)?.len().to_string().into();
    host.make_directory(SET_ASIDE, Access::root(0o755))?;
    host.write_for_this_boot(&record_of(path), &Entry::File { content, access: Access::root(0o644) })
}

pub fn is_set_aside(host: &Host, path: &str) -> Result<bool> {
    Ok(count_set_aside(host, path)? > 0)
}

pub fn take_back(host: &Host, path: &str) -> Result<()> {
    host.remove(&record_of(path))
}

pub fn has_automount(host: &Host, path: &str) -> Result<bool> {
    Ok(table(host)?.iter().any(|mounted| mounted.path == path && mounted.r#type == "autofs"))
}

/// The procfs crate leaves paths escaped, and loses the options' order.
fn parse_line(line: &str) -> Option<MountedFilesystem> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mut mount, mut filesystem) = (mount.split(' ').skip(4), filesystem.split(' '));
    let (path, mount_options) = (unescape(mount.next()?), mount.next()?);
    let (kind, source) = (filesystem.next()?.to_owned(), unescape(filesystem.next()?));
    let filesystem_options = filesystem.next()?.split(',').filter(|option| !matches!(*option, "rw" | "ro"));
    let options = std::iter::once(mount_options).chain(filesystem_options).collect::<Vec<_>>().join(",");
    Some(MountedFilesystem { path, source, r#type: kind, options })
}

/// Undoes the `\040` escapes of the kernel's and nfs-utils' tables.
pub fn unescape(text: &str) -> String {
    let mut parts = text.split('\\');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_at_checked(3).and_then(|(code, rest)| Some((u8::from_str_radix(code, 8).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend([b'\\'].into_iter().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The first few processes that work in `path` or hold a file there, as `name (pid)`.
pub fn users_of(root: &Path, path: &str) -> Vec<String> {
    let children = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let describe = |process: std::path::PathBuf| {
        let pid: u32 = process.file_name()?.to_str()?.parse().ok()?;
        let mut links = ["cwd", "exe"].map(|link| process.join(link)).into_iter().chain(children(&process.join("fd")));
        links.find(|link| fs::read_link(link).is_ok_and(|target| target.starts_with(path)))?;
        Some(format!("{} ({pid})", fs::read_to_string(process.join("comm")).ok()?.trim()))
    };
    children(&root.join("proc")).filter_map(describe).take(8).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn a_line_of_mountinfo() {
        let line = r"90 25 0:50 / /my\040files rw,relatime shared:3 - nfs4 nfs1:/srv/a rw,vers=4.2,hard";
        let MountedFilesystem { path, source, r#type, options } = parse_line(line).unwrap();
        assert_eq!([path, source, r#type, options], ["/my files", "nfs1:/srv/a", "nfs4", "rw,relatime,vers=4.2,hard"]);
    }

    #[test]
    fn processes_are_named_by_what_they_hold() {
        let sandbox = Sandbox::new();
        for (pid, name, link, target) in [(7, "vim", "fd/3", "/home/a/notes"), (8, "sh", "cwd", "/homes")] {
            sandbox.put(&format!("/proc/{pid}/comm"), name);
            sandbox.put(&format!("/proc/{pid}/fd/0"), "");
            std::os::unix::fs::symlink(target, sandbox.path(&format!("/proc/{pid}/{link}"))).unwrap();
        }
        assert_eq!(users_of(sandbox.host.root(), "/home"), ["vim (7)"]);
    }

    #[test]
    fn fuzz_mountinfo() {
        muster_fuzz::text(&[r"36 35 98:0 / /a\040b rw,noatime master:1 - nfs4 s:/\134 rw,vers=4.2"], |line| {
            assert!(parse_line(line).is_none_or(|mount| line.contains(&format!(" - {} ", mount.r#type))));
        });
    }
}
