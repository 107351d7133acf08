//! SELinux's labels for ports and homes, and its booleans.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};

use super::{Access, Command, Entry, Host};

const POLICY_BUILD: Duration = Duration::from_secs(900);
/// What the policy gives a path that it knows nothing of, or that it takes for part of a home nearby.
const GENERIC_TYPES: [&str; 6] = ["default_t", "mnt_t", "usr_t", "var_t", "user_home_t", "<<none>>"];

pub fn label_ssh_port(host: &Host, port: u16) -> Result<()> {
    if host.has_program("semanage") {
        let port = port.to_string();
        let command = Command::new("semanage", ["port", "-t", "ssh_port_t", "-p", "tcp"]).deadline(POLICY_BUILD);
        let label = |verb: &str| host.run(&command.clone().args([verb, port.as_str()]));
        // A port that has another label can only be modified.
        return label("--add").or_else(|_| label("--modify")).map(drop);
    }
    // Many images lack semanage, and none lacks semodule. User data makes the same module.
    let module = format!("/run/muster_ssh_{port}.cil");
    let content = format!("(portcon tcp {port} (system_u object_r ssh_port_t ((s0) (s0))))\n").into();
    host.write_for_this_boot(&module, &Entry::File { content, access: Access::root(0o600) })?;
    let installed = host.run(&Command::new("semodule", ["--install", &module]).deadline(POLICY_BUILD));
    host.remove(&module).and(installed.map(drop))
}

pub fn is_on(host: &Host, boolean: &str) -> Result<bool> {
    Ok(host.run(&Command::new("getsebool", [boolean]))?.trim_end().ends_with(" on"))
}

pub fn turn_on(boolean: &str) -> Command {
    Command::new("setsebool", ["-P", boolean, "on"]).deadline(POLICY_BUILD)
}

/// Whether the path may be given the label of `model`: it lacks that, and has none that another program relies on.
pub fn should_be_labelled_as(host: &Host, path: &str, model: &str) -> Result<bool> {
    let labels = host.run(&Command::new("matchpathcon", ["-n", "-m", "dir", "--", path, model]))?;
    let types: Vec<_> = labels.lines().map(|label| label.split(':').nth(2).unwrap_or(label)).collect();
    Ok(
        matches!(types[..], [own, wanted] if own != wanted && (GENERIC_TYPES.contains(&own) || own == "user_home_dir_t")),
    )
}

/// Lets sshd pass through the directories above `path`. It may not search one that the policy knows nothing of.
pub fn open_way_to(host: &Host, path: &str) -> Result<()> {
    let above = Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
    for directory in above.filter(|directory| host.exists(directory)) {
        if host.run(&Command::new("stat", ["--format=%C", "--", directory]))?.contains(":default_t:") {
            host.run(&Command::new("chcon", ["--type=home_root_t", "--", directory]))?;
        }
    }
    Ok(())
}

/// Has `path` and all within it labelled as `model` would be. This is the file and the line that
/// `semanage fcontext --add --equal` writes.
pub fn add_equivalence(host: &Host, path: &str, model: &str) -> Result<()> {
    let config = host.read_text("/etc/selinux/config")?;
    let policy = config.lines().rev().find_map(|line| line.trim().strip_prefix("SELINUXTYPE="));
    let policy = policy.context("/etc/selinux/config names no SELINUXTYPE")?;
    let file = format!("/etc/selinux/{policy}/contexts/files/file_contexts.subs");
    let mut lines: Vec<_> = host.read_text(&file)?.lines().map(|line| format!("{line}\n")).collect();
    if !lines.iter().any(|line| line.split_whitespace().next() == Some(path)) {
        lines.push(format!("{path} {model}\n"));
        host.write(&file, &Entry::File { content: lines.concat().into(), access: Access::root(0o644) })?;
    }
    host.relabel(&file)
}
