//! Files that the program which reads their directory would skip, so that the node reads ready and nothing changes.

use muster_proto::{
    Spec,
    spec::{Content, File, Part},
};

use super::item_at;
use crate::{reader::Read, role::RoleReader, yaml::Yaml};

/// The names that a reader takes.
#[derive(Clone, Copy)]
enum Names {
    EndingIn(&'static [&'static str]),
    /// Also with no ending, if the list has "". apt takes only plain characters.
    Apt(&'static [&'static str]),
    Sudo,
    /// Those of Debian's `run-parts`.
    Cron,
}

const CONF: Names = Names::EndingIn(&[".conf"]);
const RULES: Names = Names::EndingIn(&[".rules"]);
const UNITS: Names = Names::EndingIn(&[
    ".service",
    ".socket",
    ".timer",
    ".path",
    ".target",
    ".mount",
    ".automount",
    ".swap",
    ".slice",
    ".device",
]);

/// A directory within /etc, and who reads it.
const READERS: [(&str, &str, Names); 41] = [
    ("NetworkManager/conf.d", "NetworkManager", CONF),
    ("apt/apt.conf.d", "apt", Names::Apt(&["", ".conf"])),
    ("apt/auth.conf.d", "apt", Names::Apt(&[".conf"])),
    ("apt/preferences.d", "apt", Names::Apt(&["", ".pref"])),
    ("apt/sources.list.d", "apt", Names::Apt(&[".list", ".sources"])),
    ("apt/trusted.gpg.d", "apt", Names::Apt(&[".asc", ".gpg"])),
    ("audit/rules.d", "augenrules", RULES),
    ("binfmt.d", "systemd", CONF),
    ("chrony/conf.d", "chrony", CONF),
    ("chrony/sources.d", "chrony", Names::EndingIn(&[".sources"])),
    ("cloud/cloud.cfg.d", "cloud-init", Names::EndingIn(&[".cfg"])),
    ("cron.d", "Debian's cron", Names::Cron),
    ("cron.daily", "Debian's cron", Names::Cron),
    ("cron.hourly", "Debian's cron", Names::Cron),
    ("cron.monthly", "Debian's cron", Names::Cron),
    ("cron.weekly", "Debian's cron", Names::Cron),
    ("default/grub.d", "GRUB", Names::EndingIn(&[".cfg"])),
    ("dracut.conf.d", "dracut", CONF),
    ("environment.d", "systemd", CONF),
    ("exports.d", "exportfs", Names::EndingIn(&[".exports"])),
    ("ld.so.conf.d", "ldconfig", CONF),
    ("modprobe.d", "modprobe", CONF),
    ("modules-load.d", "systemd", CONF),
    ("netplan", "netplan", Names::EndingIn(&[".yaml"])),
    ("nfs.conf.d", "the NFS server", CONF),
    ("polkit-1/rules.d", "polkit", RULES),
    ("profile.d", "a login shell", Names::EndingIn(&[".sh", ".csh", ".zsh", ".fish", "sh.local"])),
    ("rsyslog.d", "rsyslog", CONF),
    ("security/access.d", "pam_access", CONF),
    ("security/limits.d", "pam_limits", CONF),
    ("ssh/ssh_config.d", "ssh", CONF),
    ("ssh/sshd_config.d", "sshd", CONF),
    ("sssd/conf.d", "sssd", CONF),
    ("sudoers.d", "sudo", Names::Sudo),
    ("sysctl.d", "systemd", CONF),
    ("systemd/network", "systemd", Names::EndingIn(&[".network", ".netdev", ".link"])),
    ("systemd/system", "systemd", UNITS),
    ("sysusers.d", "systemd", CONF),
    ("tmpfiles.d", "systemd", CONF),
    ("udev/rules.d", "udev", RULES),
    ("yum.repos.d", "dnf", Names::EndingIn(&[".repo"])),
];
/// systemd and its kin read the same directories within each of these.
const ROOTS: [&str; 5] = ["/etc/", "/usr/lib/", "/usr/local/lib/", "/lib/", "/run/"];
/// These say that a file is not to be read.
const SET_ASIDE: [&str; 4] = [".disabled", ".example", ".sample", ".md"];

pub fn check(r: &RoleReader<'_>, config: &Yaml, spec: &Spec) {
    for (path, file) in spec.files.iter().filter(|(_, file)| !file.is_directory() && !file.absent && !file.block) {
        let Some((directory, name)) = path.as_str().rsplit_once('/') else { continue };
        let Some((reader, names)) = reader_of(directory) else { continue };
        let is_set_aside =
            name.starts_with('.') || name.starts_with("README") || SET_ASIDE.iter().any(|end| name.ends_with(end));
        let fault = names.fault(name).or_else(|| access_fault(directory, names, file));
        if let Some(fault) = fault.filter(|_| !is_set_aside && !is_named_elsewhere(spec, directory, name)) {
            r.report(item_at(config, "files", path.as_str()), format!("{reader} would ignore {path}: {fault}"));
        }
    }
}

fn reader_of(directory: &str) -> Option<(&'static str, Names)> {
    if directory == "/usr/local/share/ca-certificates" {
        return Some(("update-ca-certificates", Names::EndingIn(&[".crt"])));
    }
    let within = ROOTS.iter().find_map(|root| directory.strip_prefix(root))?;
    if within.starts_with("systemd/") && within.ends_with(".d") && !within.ends_with("/ntp-units.d") {
        return Some(("systemd", CONF));
    }
    READERS.iter().find(|(known, ..)| *known == within).map(|(_, reader, names)| (*reader, *names))
}

impl Names {
    fn fault(self, name: &str) -> Option<String> {
        let only = |punctuation: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
        let (is_read, rule) = match self {
            Self::Sudo => {
                (!name.contains('.') && !name.ends_with('~'), "its name must have no `.`, and no final `~`".into())
            }
            Self::Cron => (only("-_"), "its name must have only letters, digits, `-` and `_`".into()),
            Self::Apt(_) if !only("-_.:") => {
                (false, "its name must have only letters, digits, `-`, `_` and `.`".into())
            }
            Self::Apt(["", ending]) => (
                !name.contains('.') || name.ends_with(ending),
                format!("its name must end with `{ending}`, or have no `.`"),
            ),
            Self::Apt(endings) | Self::EndingIn(endings) => (
                endings.iter().any(|ending| name.ends_with(ending)),
                format!("its name must end with `{}`", endings.join("` or `")),
            ),
        };
        (!is_read).then_some(rule)
    }
}

fn access_fault(directory: &str, names: Names, file: &File) -> Option<String> {
    let mode = file.mode?.bits();
    let is_roots = file.owner.as_ref().is_none_or(|owner| ["root", "0"].contains(&owner.as_str()));
    let is_table = directory.ends_with("/cron.d");
    let fault = match names {
        Names::Sudo if !is_roots || mode & 0o002 != 0 => "it must belong to root, and others must not write it",
        Names::Cron if is_table && (!is_roots || mode & 0o022 != 0) => {
            "it must belong to root, and only root may write it"
        }
        Names::Cron if !is_table && mode & 0o111 == 0 => "it must be executable; set `mode: \"0755\"`",
        _ => return None,
    };
    Some(fault.into())
}

/// A key, an included file or a script that another file or a program of the node uses is not for the reader.
fn is_named_elsewhere(spec: &Spec, directory: &str, name: &str) -> bool {
    let path = format!("{directory}/{name}");
    let in_files = spec.files.iter().filter(|(other, _)| other.as_str() != path).any(|(other, file)| {
        let is_beside = other.as_str().rsplit_once('/').is_some_and(|(theirs, _)| theirs == directory);
        let names_it =
            |text: &str| holds_word(text, &path) || is_beside && name.contains('.') && holds_word(text, name);
        texts(&file.content).chain(file.link.iter().map(|link| link.as_str())).any(names_it)
    });
    let programs =
        spec.hooks.values().map(|hook| &hook.program).chain(spec.checks.values().map(|check| &check.program));
    in_files || programs.flat_map(|program| &program.run).any(|word| holds_word(word, &path))
}

fn texts(content: &Content) -> impl Iterator<Item = &str> {
    content.0.iter().filter_map(|part| match part {
        Part::Text(text) => Some(&***text),
        Part::Bytes(bytes) => str::from_utf8(bytes).ok(),
        Part::Secret(_) => None,
    })
}

fn holds_word(text: &str, word: &str) -> bool {
    let goes_on = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    text.match_indices(word).any(|(start, _)| !text[start + word.len()..].starts_with(goes_on))
}
