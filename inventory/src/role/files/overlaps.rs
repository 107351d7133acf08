//! Whether a node's files fit together, and beside what its other steps write.

use std::collections::BTreeMap;

use muster_proto::{AbsolutePath, spec::File};

use crate::{reader::Read, role::RoleReader, yaml::Yaml};

/// The agent holds all of a node's files in memory.
const MAX_BYTES: usize = 32 << 20;

/// Paths that another step writes. Two writers would undo each other for ever.
const WRITTEN_BY_STEPS: [(&str, &str); 8] = [
    ("/etc/ssh/sshd_config.d/00-muster.conf", "ssh"),
    ("/etc/hostname", "hostname"),
    ("/etc/hosts", "hosts"),
    ("/etc/ssh/ssh_host_ed25519_key", "ssh"),
    ("/etc/ssh/ssh_host_ecdsa_key", "ssh"),
    ("/etc/ssh/ssh_host_rsa_key", "ssh"),
    ("/etc/sssd/sssd.conf", "directory"),
    ("/etc/krb5.keytab", "directory"),
];
const VITAL: [&str; 8] = [
    "/etc/group",
    "/etc/muster/bootstrap.json",
    "/etc/muster/start-agent",
    "/etc/passwd",
    "/etc/shadow",
    "/etc/ssh/sshd_config",
    "/etc/sudoers",
    "/etc/systemd/system/muster-agent.service",
];
const ALWAYS_RUN: [&str; 3] = ["hostname", "hosts", "ssh"];

pub fn check_size(r: &RoleReader<'_>, config: &Yaml, files: &BTreeMap<AbsolutePath, File>) {
    let sizes = || files.iter().map(|(path, file)| (file.content.size(), path));
    if let Some((_, largest)) = sizes().max().filter(|_| sizes().map(|(size, _)| size).sum::<usize>() > MAX_BYTES) {
        let at = config.get("files").and_then(|files| files.get(largest.as_str())).unwrap_or(config).at;
        r.report(at, format!("a node's files may hold {} MiB in all; put {largest} in a package", MAX_BYTES >> 20));
    }
}

/// Refuses a file that something else on the node would have to be.
pub fn check_overlaps(r: &RoleReader<'_>, config: &Yaml) {
    let Some(files) = config.get("files").and_then(Yaml::as_map) else { return };
    for (path, step) in WRITTEN_BY_STEPS {
        // The step keeps only some lines of its own there, so another block fits beside them.
        let fits = |file: &Yaml| path == "/etc/hosts" && file.get("block").is_some();
        let is_written = ALWAYS_RUN.contains(&step) || config.get(step).is_some();
        if let Some(file) = files.get(path).filter(|file| is_written && !fits(&file.value)) {
            r.report(file.key_at, format!("the `{step}` step writes {path}"));
        }
    }
    // Alone, a role cannot tell what its templates will give, or whether its `source` is a directory.
    let is_unknown = |file: &Yaml| !r.is_complete() && (file.as_map().is_none() || file.get("source").is_some());
    let is_directory =
        |file: &Yaml| is_unknown(file) || ["directory", "unpack"].iter().any(|key| r.flag(file.get(key), false));
    let is_file =
        |path: &&str| files.get(*path).is_some_and(|file| !file.value.is_null() && !is_directory(&file.value));
    for (path, entry) in files.iter().filter(|(path, _)| VITAL.contains(&&***path)) {
        if r.flag(entry.value.get("absent"), false) {
            r.report(entry.key_at, format!("removing {path} would lock you out"));
        }
    }
    // A download cannot be taken back within the step, as a change to one of these must be if it locks the admin out.
    let is_guarded =
        |path: &str| ["/etc/ssh/", "/etc/sudoers", "/etc/pam.d/"].iter().any(|start| path.starts_with(start));
    for (path, entry) in files.iter().filter(|(path, entry)| is_guarded(path) && entry.value.get("url").is_some()) {
        r.report(
            entry.key_at,
            format!("a change to {path} is tested before it stays, so it needs `content` or `source`"),
        );
    }
    for kind in ["files", "mounts", "exports", "disks"] {
        for (path, entry) in config.get(kind).and_then(Yaml::as_map).into_iter().flatten() {
            let ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
            if let Some(file) = ancestors.chain((kind != "files").then_some(&**path)).find(is_file)
                && !entry.value.is_null()
            {
                r.report(
                    entry.key_at,
                    format!("{path} needs {file} to be a directory, and `files` makes it a file or a link, or absent"),
                );
            }
        }
    }
}
