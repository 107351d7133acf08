//! Host-based login. A trusted node must call from a trusted address, and prove its name with its certificate.

use anyhow::{Result, anyhow};
use muster_proto::{Spec, nodeset, v1::Assignment};

use crate::{
    host::{Access, Family, sshd::Effective, users},
    plan::{Block, Context, Plan, Position},
    steps::joined,
};

/// The name need not resolve, since the certificate vouches for it.
const SETTINGS: [&str; 2] = ["HostbasedAuthentication", "HostbasedUsesNameFromPacketOnly"];
/// On the RHEL family, ssh-keysign reads the host keys as this group.
const KEY_READERS: &str = "ssh_keys";

/// From RHEL 10 on, ssh-keysign is a package of its own.
pub fn packages(context: &Context, family: Family) -> Vec<&'static str> {
    let lacks_helper = family == Family::RedHat
        && context.host.has_program("ssh-keygen")
        && !context.host.exists("/usr/libexec/openssh/ssh-keysign");
    if context.desired.spec.ssh.is_trusted && lacks_helper { vec!["openssh-keysign"] } else { Vec::new() }
}

pub fn sshd_section(spec: &Spec) -> String {
    let Some(trusted) = spec.ssh.trust_hosts.as_ref().filter(|trusted| !trusted.from.is_empty()) else {
        return String::new();
    };
    format!("Match Address {}\n{}", joined(&trusted.from, ","), SETTINGS.map(|name| format!("  {name} yes\n")).concat())
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    let spec = plan.spec;
    let mut add = |path, text: &str, position| plan.block(path, &Block { text, position, displaces: &|_| false });
    if let Some(trusted) = &spec.ssh.trust_hosts {
        let names = nodeset::expand(&trusted.nodes).map_err(|why| anyhow!("the trusted hosts: {why}"))?;
        let lines: String = names.iter().map(|name| format!("{name}.{}\n", spec.domain)).collect();
        add("/etc/ssh/shosts.equiv", &lines, Position::Bottom)?;
    }
    if spec.ssh.is_trusted {
        // At the top, because ssh-keysign heeds only what stands outside every `Host` section.
        add("/etc/ssh/ssh_config", "EnableSSHKeysign yes\nHostbasedAuthentication yes\n", Position::Top)?;
    }
    if spec.ssh.is_trusted || spec.ssh.trust_hosts.is_some() {
        let Assignment { ssh_ca, other_ssh_ca, .. } = plan.context.desired.assignment();
        let trusted = [ssh_ca, other_ssh_ca].into_iter().filter(|key| !key.is_empty());
        let lines: String = trusted.map(|key| format!("@cert-authority * {}\n", key.trim())).collect();
        plan.block(
            "/etc/ssh/ssh_known_hosts",
            &Block { text: &lines, position: Position::Bottom, displaces: &|_| false },
        )?;
    }
    Ok(())
}

pub fn private_key_access(plan: &Plan) -> Result<Access> {
    if plan.spec.ssh.is_trusted && users::has_local_group(plan.host, KEY_READERS)? {
        return Ok(Access { mode: 0o640, owner: Some(users::owner(plan.host, "root", Some(KEY_READERS))?) });
    }
    Ok(Access::root(0o600))
}

pub fn verify(context: &Context) -> Result<()> {
    let Some(network) = context.desired.spec.ssh.trust_hosts.as_ref().and_then(|trusted| trusted.from.first()) else {
        return Ok(());
    };
    Effective::for_login(&context.host, "nobody", network.addr())?.verify(&SETTINGS.map(|name| (name, "yes".into())))
}
