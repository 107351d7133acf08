//! The real `muster`, on the lab's state directory and inside its network.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::network::HOST_ADDRESS;
use super::{CONTAINER_PATIENCE, Lab, script, ssh};
use crate::command::{Run, eventually};
use crate::manual::Shell;
use crate::programs;

const DAEMON: &str = "controller";
const PORT: u16 = 7443;

pub struct Controller<'a> {
    lab: &'a Lab,
    /// Holds the programs of an earlier release, to be used in place of those under test.
    release: Option<PathBuf>,
}

impl<'a> Controller<'a> {
    pub(super) fn of(lab: &'a Lab) -> Self {
        Self { lab, release: None }
    }

    /// Builds that commit, the first time.
    pub fn of_release(self, commit: &str) -> Result<Self> {
        let directory = Command::new(script("build-release.sh")).arg(commit).text()?;
        Ok(Self { release: Some(directory.trim_end().into()), ..self })
    }

    fn program(&self) -> Result<PathBuf> {
        self.release.as_ref().map_or_else(programs::muster, |directory| Ok(directory.join("muster")))
    }

    pub fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.lab.network().command(self.program()?);
        command.env_remove("MUSTER_CONTROLLER").arg("--state").arg(self.state()).args(arguments);
        Ok(command)
    }

    /// Its backup lands in the lab's directory.
    pub fn deploy(&self, node: &str) -> Result<()> {
        self.command(&["deploy", node, &super::timeout_option()])?.current_dir(self.lab.path("")).input("")?.run()
    }

    /// For the manual's commands. It starts in the lab's directory, beside the state and the inventory.
    pub fn shell(&self) -> Shell<'a> {
        let lab = self.lab;
        Shell::new(move || {
            let mut sh = lab.network().command("sh");
            sh.current_dir(lab.path(""));
            sh
        })
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        self.command(arguments)?.text()
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        let text = self.command(arguments)?.args(["-o", "json"]).text()?;
        serde_json::from_str(&text).with_context(|| format!("`muster {}` printed {text}", arguments.join(" ")))
    }

    /// Where the inventory that was last applied is kept.
    pub fn inventory_file(&self) -> PathBuf {
        self.lab.path("muster.yaml")
    }

    pub fn apply(&self, inventory: &str) -> Result<()> {
        fs::write(self.inventory_file(), inventory)?;
        self.command(&["apply", "--create", "--yes"])?.arg(self.inventory_file()).run()
    }

    pub fn set_secret(&self, name: &str, value: &str) -> Result<()> {
        self.command(&["secret", "set", name])?.input(value)?.run()
    }

    /// Exports the one known-hosts file that the lab's ssh trusts.
    pub fn trust_hosts(&self) -> Result<()> {
        Ok(fs::write(ssh::known_hosts(self.lab), self.text(&["export", "known-hosts"])?)?)
    }

    pub fn serve(&self) -> Result<()> {
        self.serve_with(&[])
    }

    pub fn serve_with(&self, options: &[&str]) -> Result<()> {
        // `serve` hands out the agent that lies beside it.
        programs::agent()?;
        let mut serve = Command::new(self.program()?);
        serve.arg("--state").arg(self.state()).args(["serve", "--listen", &format!("{HOST_ADDRESS}:{PORT}")]);
        self.lab.daemons().start(DAEMON, serve.args(options))?;
        self.lab.daemons().wait_until(DAEMON, "the controller listens", || self.lab.network().listens_on(PORT))
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        self.command(&["wait", &super::timeout_option()])?.run()
    }

    /// Waits until a line of the node's report reads `STEP ITEM: STATE: DETAIL` with all of these in it, and returns it.
    pub fn until_reported(&self, node: &str, parts: &[&str]) -> Result<String> {
        eventually(&format!("{node} reports {parts:?}"), CONTAINER_PATIENCE, || {
            let shown = self.json(&["show", node])?;
            let line = |step: &Value| {
                let [name, item, state, detail] =
                    ["name", "item", "state", "detail"].map(|key| step[key].as_str().unwrap_or_default());
                format!("{}: {state}: {detail}", format!("{name} {item}").trim())
            };
            let lines: Vec<_> = shown["steps"].as_array().into_iter().flatten().map(line).collect();
            let found = lines.iter().find(|line| parts.iter().all(|part| line.contains(part)));
            found.cloned().with_context(|| lines.join("\n"))
        })
    }

    pub fn stop(&self) -> Result<()> {
        self.lab.daemons().stop(DAEMON)
    }

    pub fn kill(&self) -> Result<()> {
        self.lab.daemons().kill(DAEMON)
    }

    fn state(&self) -> PathBuf {
        self.lab.path("state")
    }
}
