//! OpenSSH's settings for reaching a node: as a configuration file, and as arguments.

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use muster_proto::v1::{SshHop, SshLogin};

use super::Listing;
use crate::failure::bad_input;

pub type Setting = (&'static str, String);

/// For a POSIX shell.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn command_line(words: &[String]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=./:@".contains(c);
    let word = |word: &String| if word.chars().all(is_plain) { word.clone() } else { quoted(word) };
    words.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// A path as the value of a setting. ssh has no escape for `${`, and its versions differ on the others.
pub fn path_value(path: &str) -> Result<String> {
    if path.contains(|c: char| c.is_control() || matches!(c, '"' | '\\')) || path.contains("${") {
        bail!(bad_input(format!("ssh cannot be given the path {path:?}; choose one with no `\"`, `\\` or `${{`")));
    }
    Ok(format!("\"{}\"", path.replace('%', "%%")))
}

/// With a file, a host is trusted by that file or not at all.
pub fn trust(known_hosts: Option<&str>) -> Result<Vec<Setting>> {
    let mut settings = vec![("StrictHostKeyChecking", "yes".into()), ("CheckHostIP", "no".into())];
    if let Some(path) = known_hosts {
        settings.extend([
            ("UserKnownHostsFile", path_value(path)?),
            ("GlobalKnownHostsFile", "/dev/null".into()),
            ("UpdateHostKeys", "no".into()),
        ]);
    }
    Ok(settings)
}

/// The key is checked under the node's name, since an address may pass to another node.
pub fn destination(hop: &SshHop) -> Vec<Setting> {
    let mut settings = vec![("HostName", hop.address.clone()), ("HostKeyAlias", hop.fqdn.clone())];
    settings.extend(hop.port.map(|port| ("Port", port.to_string())));
    settings.extend(hop.user.clone().map(|user| ("User", user)));
    settings
}

pub fn arguments<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Vec<String> {
    settings.into_iter().flat_map(|(key, value)| ["-o".to_owned(), format!("{key}={value}")]).collect()
}

/// Unlike `ProxyJump`, this can give the first hop settings that are in no file.
pub fn proxy_command(jump: &SshHop, common: &[Setting]) -> Setting {
    let options = command_line(&arguments(destination(jump).iter().chain(common))).replace('%', "%%");
    ("ProxyCommand", format!("ssh {options} -W '[%h]:%p' -- {}", quoted(&jump.fqdn)))
}

pub fn config(listing: &Listing<'_>, known_hosts: Option<&str>) -> Result<String> {
    let trust = trust(known_hosts)?;
    let mut text = format!("# The cluster {}, from `muster export ssh-config`.\n", listing.inventory.cluster);
    let mut block = |hop: &SshHop, jump: Option<&SshHop>| {
        let name = hop.fqdn.split('.').next().unwrap_or_default();
        writeln!(text, "\nHost {name} {}", hop.fqdn)?;
        let jump = jump.map(|jump| ("ProxyJump", jump.fqdn.clone()));
        destination(hop)
            .iter()
            .chain(&jump)
            .chain(&trust)
            .try_for_each(|(key, value)| writeln!(text, "  {key} {value}"))
    };
    listing.jump.iter().try_for_each(|jump| block(jump, None))?;
    for host in listing.hosts.iter().filter(|host| listing.jump.as_ref().is_none_or(|jump| jump.fqdn != host.fqdn)) {
        let SshLogin { node, jump, .. } = listing.login(host);
        block(&node.context("a login has no node")?, jump.as_ref())?;
    }
    Ok(text)
}
