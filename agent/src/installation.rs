//! Mends how the agent was installed. It runs at each start, since user data is older than the agent and runs only once.

use anyhow::Result;

use crate::{
    host::{
        Access, Entry, Host,
        systemd::{self, systemctl},
    },
    upgrade,
};

const INSTANCE_DATA: &str = "/run/cloud-init/instance-data.json";
const UNIT: &str = muster_proto::Bootstrap::UNIT;
const ON_SUDOS_PATH: &str = "/usr/sbin/muster-agent";

/// The agent works without any of these, so a failure is only logged.
pub fn mend(host: &Host) {
    for result in [hide_user_data(host), link_on_sudos_path(host), leave_the_shells_domain(host)] {
        if let Err(error) = result {
            tracing::warn!("{error:#}");
        }
    }
}

/// On Google Cloud, cloud-init before 25.2 copies user data there at each boot, for all to read.
fn hide_user_data(host: &Host) -> Result<()> {
    let Some(Entry::File { content, access }) = host.read(INSTANCE_DATA)? else { return Ok(()) };
    if access.mode & 0o077 != 0 && String::from_utf8_lossy(&content).contains(muster_proto::Bootstrap::PATH) {
        host.write_for_this_boot(INSTANCE_DATA, &Entry::File { content, access: Access::root(0o600) })?;
        host.relabel(INSTANCE_DATA)?;
    }
    Ok(())
}

/// On the RHEL family, sudo does not look in /usr/local.
fn link_on_sudos_path(host: &Host) -> Result<()> {
    if host.exists(upgrade::INSTALLED) && host.read(ON_SUDOS_PATH)?.is_none() {
        host.write(ON_SUDOS_PATH, &Entry::Link { target: upgrade::INSTALLED.into() })?;
    }
    Ok(())
}

/// SELinux confines what systemd starts through a shell, hooks included. User data of 0.1.0 started the agent so.
fn leave_the_shells_domain(host: &Host) -> Result<()> {
    let Some(Entry::File { content, access }) = host.read(UNIT)? else { return Ok(()) };
    let text = String::from_utf8_lossy(&content);
    let mended = text.replace("\nExecStart=/bin/sh /etc/muster/", "\nExecStart=/usr/bin/env sh /etc/muster/");
    // A restart would end a trial.
    if mended != text && host.has_selinux() && !upgrade::is_on_trial() {
        host.write(UNIT, &Entry::File { content: mended.into(), access })?;
        host.relabel(UNIT)?;
        systemd::reload(host)?;
        host.run(&systemctl("try-restart --no-block", &["muster-agent.service"]))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn instance_data_is_hidden_only_if_it_holds_the_token() {
        for (content, mode) in [("{\"user-data\": \"- path: /etc/muster/bootstrap.json\"}", 0o600), ("{}", 0o644)] {
            let sandbox = Sandbox::new();
            sandbox.put(INSTANCE_DATA, content);
            std::fs::set_permissions(sandbox.path(INSTANCE_DATA), PermissionsExt::from_mode(0o644)).unwrap();
            hide_user_data(&sandbox.host).unwrap();
            assert_eq!(sandbox.path(INSTANCE_DATA).metadata().unwrap().permissions().mode() & 0o777, mode);
            assert_eq!(sandbox.get(INSTANCE_DATA).unwrap(), content);
        }
    }
}
