//! Lets `--controller ssh://` reach a state on this machine.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use anyhow::Result;
use muster_tests::{command::Run, programs, sandbox::Cluster};

/// Stands in for ssh, and for a login script that chatters.
const SSH: &str = "#!/bin/sh\necho Welcome\nfor last; do :; done\nexec sh -c \"$last\"\n";

pub struct Remote {
    /// For `PATH`.
    pub path: String,
    pub url: String,
}

impl Remote {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        fs::write(cluster.path("ssh"), SSH)?;
        fs::set_permissions(cluster.path("ssh"), fs::Permissions::from_mode(0o755))?;
        let programs = programs::muster()?.with_file_name("");
        Ok(Self {
            path: format!("{}:{}:/usr/bin:/bin", cluster.path("").display(), programs.display()),
            url: format!("ssh://localhost{}", cluster.path("state").display()),
        })
    }

    /// As if the machine had gone.
    pub fn cut(cluster: &Cluster) -> Result<()> {
        Ok(fs::write(cluster.path("ssh"), "#!/bin/sh\necho 'ssh: connect to host: No route to host' >&2\nexit 255\n")?)
    }
}

#[test]
fn the_audit_log_names_who_came_over_ssh() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let remote = Remote::of(&cluster)?;
    let actor = |user: Option<&str>| {
        let mut command = cluster.command(&format!("--controller {} reset n1", remote.url))?;
        command.env_clear().env("PATH", &remote.path).envs(user.map(|user| ("USER", user))).run()?;
        anyhow::Ok(cluster.json("events -n 1")?["actor"].clone())
    };
    let (own, host) = (Command::new("id").arg("-un").text()?, Command::new("uname").arg("-n").text()?);
    assert_eq!(actor(Some("ann"))?, format!("ssh:ann@{}", host.trim()));
    assert_eq!(actor(None)?, format!("ssh:{}@{}", own.trim(), host.trim()));
    Ok(())
}
