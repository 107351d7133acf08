//! Strings that are checked as they are parsed, so that later code cannot hold a bad one.

use std::{borrow::Borrow, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}: {why}")]
pub struct Invalid {
    text: String,
    what: &'static str,
    why: &'static str,
}

impl Invalid {
    pub fn new(text: &str, what: &'static str, why: &'static str) -> Self {
        Self { text: text.chars().take(120).collect(), what, why }
    }
}

/// Defines a string type from a function that returns the text's normal form, or what is wrong with it.
macro_rules! validated {
    ($(#[$doc:meta])* $name:ident, $what:literal, $normalise:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                $normalise(text).map(Self).map_err(|why| Invalid::new(text, $what, why))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Invalid;

            fn try_from(text: String) -> Result<Self, Invalid> {
                text.parse()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

validated!(
    /// A DNS label in lower case. It names a node, a pool or a cluster.
    NodeName, "a valid name", dns_label
);
validated!(
    /// Labels joined by dots, in lower case, with no final dot.
    DnsName, "a DNS name", dns_name
);
validated!(
    /// A path below `/` with no `.`, `..`, empty part, final slash or control character. It may hold spaces.
    AbsolutePath, "a usable path", absolute_path
);
validated!(
    /// 64 hexadecimal digits in lower case.
    Sha256, "a SHA-256 checksum", sha256
);
validated!(SecretName, "a secret's name", secret_name);
validated!(
    /// A user or a group, local or from a directory. It may hold spaces and capitals.
    AccountName, "a user or group name", account_name
);
validated!(
    /// A user or a group that every distribution's `useradd` and `groupadd` accept.
    LocalName, "a local user or group name", local_name
);
validated!(
    /// `NAME` or `NAME:ARCHITECTURE`. It has no `-` at either end, since apt reads those as an option and a removal.
    PackageName, "a package name", package_name
);
validated!(
    /// A NetBIOS name in upper case, without the `$` of its account.
    ComputerName, "a computer name", computer_name
);
validated!(
    /// Text that cannot end a line of a configuration file, or continue one.
    Line, "one line of text", line
);
validated!(
    /// Names a hook, a check, a repository or a firewall rule. It is safe in a file's name.
    Label, "a usable name", label
);
validated!(
    /// A systemd unit, or a template of units. A service's name has no `.service`, unless it would pass for another type.
    UnitName, "a unit's name", unit_name
);
validated!(
    /// With `_` for `-`, as the kernel has it.
    ModuleName, "a kernel module's name", |text| label(text).map(|name| name.replace('-', "_"))
);
validated!(
    /// With dots between its parts, and `/` for a dot within one, as sysctl.d(5) has it. A part may be a glob.
    SysctlName, "a sysctl's name", sysctl_name
);

const UNIT_TYPES: [&str; 9] = ["service", "socket", "timer", "path", "target", "swap", "slice", "mount", "automount"];

type Normalised = Result<String, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn only(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn dns_label(text: &str) -> Normalised {
    require(!text.is_empty(), "it is empty")?;
    require(only(text, "-"), "use only letters, digits and `-`")?;
    require(text.len() <= 63, "it is longer than 63 characters")?;
    require(!text.starts_with('-') && !text.ends_with('-'), "it starts or ends with `-`")?;
    Ok(text.to_ascii_lowercase())
}

fn dns_name(text: &str) -> Normalised {
    let text = text.strip_suffix('.').unwrap_or(text);
    require(!text.is_empty(), "it is empty")?;
    require(only(text, "-."), "use only letters, digits, `-` and `.`")?;
    require(text.len() <= 253, "it is longer than 253 characters")?;
    require(text.split('.').all(|label| dns_label(label).is_ok()), "a part is empty, too long or has `-` at an end")?;
    Ok(text.to_ascii_lowercase())
}

fn absolute_path(text: &str) -> Normalised {
    require(text.starts_with('/'), "it must start with `/`")?;
    require(!text.contains(char::is_control), "it holds a control character")?;
    require(text.len() < 4096, "it is longer than 4,095 bytes")?;
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    require(!parts.is_empty(), "it names the root directory")?;
    require(!parts.contains(&".."), "it holds `..`")?;
    require(parts.iter().all(|part| part.len() <= 255), "a part is longer than 255 bytes")?;
    Ok(format!("/{}", parts.join("/")))
}

fn secret_name(text: &str) -> Normalised {
    require((1..=128).contains(&text.len()), "it needs 1 to 128 characters")?;
    require(only(text, "-_.") && !text.starts_with('-'), "use letters, digits, `_`, `.` and, after the first, `-`")?;
    Ok(text.to_owned())
}

fn account_name(text: &str) -> Normalised {
    require((1..=256).contains(&text.len()), "it needs 1 to 256 characters")?;
    require(text.trim() == text && !text.starts_with('-'), "it starts with `-`, or has a space at an end")?;
    require(!text.contains(|c: char| c.is_control() || ":,/\\\"".contains(c)), "it holds one of `:,/\\\"`")?;
    Ok(text.to_owned())
}

fn local_name(text: &str) -> Normalised {
    require(
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'),
        "it must start with a letter, a digit or `_`",
    )?;
    require(only(text, "-_.") && text.len() <= 32, "use up to 32 letters, digits, `-`, `_` and `.`")?;
    let is_hexadecimal =
        text.to_ascii_lowercase().strip_prefix("0x").is_some_and(|rest| rest.bytes().all(|c| c.is_ascii_hexdigit()));
    require(!text.bytes().all(|c| c.is_ascii_digit()) && !is_hexadecimal, "it would pass for an id")?;
    Ok(text.to_owned())
}

fn package_name(text: &str) -> Normalised {
    let (name, architecture) = text.split_once(':').map_or((text, None), |(name, after)| (name, Some(after)));
    require(name.starts_with(|c: char| c.is_ascii_alphanumeric()), "it must start with a letter or a digit")?;
    require(only(name, "+-._") && text.len() <= 200, "use up to 200 letters, digits, `+`, `-`, `.` and `_`")?;
    let is_architecture = |word: &str| word.starts_with(|c: char| c.is_ascii_lowercase()) && only(word, "-");
    require(architecture.is_none_or(is_architecture), "only an architecture may follow `:`, as in `libc6:i386`")?;
    require(!name.ends_with('-') && !text.ends_with('-'), "it ends with `-`")?;
    Ok(text.to_owned())
}

fn computer_name(text: &str) -> Normalised {
    require(text.len() <= 15, "it is longer than 15 characters")?;
    dns_label(text).map(|label| label.to_ascii_uppercase())
}

fn label(text: &str) -> Normalised {
    require(text.starts_with(|c: char| c.is_ascii_alphanumeric()), "it must start with a letter or a digit")?;
    require(only(text, "-_.") && text.len() <= 64, "use up to 64 letters, digits, `-`, `_` and `.`")?;
    Ok(text.to_owned())
}

/// The name before the type, and the type.
fn split_unit(text: &str) -> (&str, &str) {
    text.rsplit_once('.').filter(|(_, kind)| UNIT_TYPES.contains(kind)).unwrap_or((text, "service"))
}

fn unit_name(text: &str) -> Normalised {
    let (stem, kind) = split_unit(text);
    require(!stem.is_empty() && !stem.starts_with(['-', '@']), "it is empty, or starts with `-` or `@`")?;
    require(only(stem, "-_.:@\\"), "use letters, digits and `-_.:@\\`; `systemd-escape` spells any other character")?;
    require(stem.len() + ".".len() + kind.len() <= 255, "with its type, it is longer than 255 characters")?;
    require(!matches!(kind, "mount" | "automount"), "list it under `mounts`")?;
    require(!stem.ends_with(".service") || kind != "service", "it ends with `.service` twice")?;
    Ok(if kind == "service" && split_unit(stem).0 == stem { stem } else { text }.to_owned())
}

fn swap_dots_and_slashes(text: &str) -> String {
    text.split('.').map(|part| part.replace('/', ".")).collect::<Vec<_>>().join("/")
}

fn sysctl_name(text: &str) -> Normalised {
    require(!text.contains("[^"), "write `[!` for `[^`")?;
    require(
        only(text, "-_./+@*?[!]") && text.len() <= 200,
        "use up to 200 letters, digits, `-_./+@` and the globs `*?[]`",
    )?;
    let has_slashes = text.chars().find(|c| "./".contains(*c)).ok_or("it needs parts, as in `vm.swappiness`")? == '/';
    let name = if has_slashes { swap_dots_and_slashes(text) } else { text.to_owned() };
    // A `/` stands for a dot, so a part that starts with one could be `..`.
    let starts_well = |part: &str| !part.is_empty() && !part.starts_with(['/', '-']);
    require(name.split('.').all(starts_well), "a part is empty, or starts with `-` or a separator")?;
    let is_closed = |part: &str| !part.contains("**") && glob::Pattern::new(part).is_ok();
    require(name.split('.').all(is_closed), "it has `**`, or a `[` is empty or never closed")?;
    Ok(name)
}

fn sha256(text: &str) -> Normalised {
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    require(digits.len() == 64 && digits.bytes().all(|c| c.is_ascii_hexdigit()), "it must be 64 hexadecimal digits")?;
    Ok(digits.to_ascii_lowercase())
}

fn line(text: &str) -> Normalised {
    require(!text.contains(char::is_control), "it holds a line break or another control character")?;
    require(!text.trim_end().ends_with('\\'), "it ends with a backslash")?;
    Ok(text.to_owned())
}

impl PackageName {
    /// Without the architecture.
    pub fn base(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(name, _)| name)
    }

    pub fn architecture(&self) -> Option<&str> {
        self.0.split_once(':').map(|(_, architecture)| architecture)
    }
}

impl UnitName {
    /// As systemd has it.
    pub fn unit(&self) -> String {
        let (stem, kind) = split_unit(&self.0);
        format!("{stem}.{kind}")
    }

    /// `worker@.service`, for `worker@a` and for that template itself.
    pub fn template(&self) -> Option<String> {
        let (stem, kind) = split_unit(&self.0);
        stem.split_once('@').map(|(prefix, _)| format!("{prefix}@.{kind}"))
    }

    pub fn is_template(&self) -> bool {
        self.template() == Some(self.unit())
    }
}

impl SysctlName {
    /// A glob, if the name is one.
    pub fn path(&self) -> String {
        format!("/proc/sys/{}", swap_dots_and_slashes(&self.0))
    }

    pub fn is_glob(&self) -> bool {
        self.0.contains(['*', '?', '['])
    }
}

impl AbsolutePath {
    pub fn as_path(&self) -> &std::path::Path {
        self.0.as_ref()
    }

    /// Whether this path is `other`, or lies below it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.as_path().starts_with(other.as_path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal<T: FromStr + ToString>(text: &str) -> Option<String> {
        text.parse::<T>().ok().map(|value| value.to_string())
    }

    #[test]
    fn names_fold_to_lower_case_and_refuse_what_dns_does() {
        assert_eq!(normal::<NodeName>("GPU-01").unwrap(), "gpu-01");
        assert_eq!(normal::<DnsName>("Corp.Example.ORG.").unwrap(), "corp.example.org");
        for bad in ["", "-a", "a-", "a_b", "a.b", "é", &"a".repeat(64)] {
            assert_eq!(normal::<NodeName>(bad), None, "{bad}");
        }
        assert_eq!(normal::<DnsName>("a..b"), None);
    }

    #[test]
    fn paths_have_one_spelling_and_cannot_climb() {
        assert_eq!(normal::<AbsolutePath>("//srv/./lab data/").unwrap(), "/srv/lab data");
        for bad in ["etc/motd", "/", "/a/../b", "/a\nb", ""] {
            assert_eq!(normal::<AbsolutePath>(bad), None, "{bad}");
        }
        let path = |text: &str| text.parse::<AbsolutePath>().unwrap();
        assert!(path("/home/a").is_within(&path("/home")));
        assert!(!path("/homes").is_within(&path("/home")));
    }

    #[test]
    fn nothing_passes_for_an_option_or_a_second_line() {
        for bad in ["--purge", "vim-", "a b", "a*", "vim:", "vim:i386-", "vim-:i386", "nodejs:18", "a:b:c"] {
            assert_eq!(normal::<PackageName>(bad), None, "{bad}");
        }
        assert_eq!(normal::<PackageName>("g++").unwrap(), "g++");
        let foreign: PackageName = "libc6:i386".parse().unwrap();
        assert_eq!((foreign.base(), foreign.architecture()), ("libc6", Some("i386")));
        assert_eq!(normal::<LocalName>("3jsmith").unwrap(), "3jsmith");
        assert_eq!(["1000", "0x1F", "-a"].map(normal::<LocalName>), [None, None, None]);
        assert_eq!(normal::<AccountName>("HPC Admins").unwrap(), "HPC Admins");
        assert_eq!(normal::<AccountName>("a,b"), None);
        assert_eq!(normal::<Line>("a\nb"), None);
        assert_eq!(normal::<Line>("a\\"), None);
    }

    #[test]
    fn a_sysctl_has_one_name_and_stays_in_its_tree() {
        for typed in ["net.ipv4.conf.ib0/8001.rp_filter", "net/ipv4/conf/ib0.8001/rp_filter"] {
            assert_eq!(typed.parse::<SysctlName>().unwrap().path(), "/proc/sys/net/ipv4/conf/ib0.8001/rp_filter");
        }
        for typed in ["net.ipv4.conf.*.rp_filter", "net/ipv4/conf/*/rp_filter"] {
            let name: SysctlName = typed.parse().unwrap();
            assert_eq!((name.is_glob(), &*name.path()), (true, "/proc/sys/net/ipv4/conf/*/rp_filter"));
        }
        for bad in
            ["swappiness", "vm.//.x", "vm/../../x", "/etc/shadow", "vm.", "-vm.a", "net./*.a", "net.**.a", "net.[.a"]
        {
            assert_eq!(normal::<SysctlName>(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_unit_has_one_name() {
        let unit = |text: &str| text.parse::<UnitName>().map(|name| (name.to_string(), name.unit())).ok();
        assert_eq!(unit("munge.service"), Some(("munge".into(), "munge.service".into())));
        assert_eq!(unit("fstrim.timer"), Some(("fstrim.timer".into(), "fstrim.timer".into())));
        assert_eq!(unit("job@a.path.service"), Some(("job@a.path.service".into(), "job@a.path.service".into())));
        assert_eq!(unit("worker@.service"), Some(("worker@".into(), "worker@.service".into())));
        for same in [r"\x2dodd.timer", "_a:b.slice", "a@b@.socket"] {
            assert_eq!(unit(same), Some((same.into(), same.into())));
        }
        let template = |text: &str| text.parse::<UnitName>().map(|name| (name.template(), name.is_template())).unwrap();
        assert_eq!(template("worker@a@"), (Some("worker@.service".into()), false));
        assert_eq!(template("worker@.timer"), (Some("worker@.timer".into()), true));
        assert_eq!(template("worker"), (None, false));
        for bad in ["--now", "a b", "a/b", "@a", ".service", "home.mount", "ssh*", &"a".repeat(248)] {
            assert_eq!(unit(bad), None, "{bad}");
        }
    }

    #[test]
    fn deserialising_checks_too() {
        assert!(serde_json::from_str::<AbsolutePath>(r#""/a/../b""#).is_err());
    }
}
