//! An operator's directory, with an inventory and its state.

use std::{
    fs,
    net::SocketAddr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::{Machine, Postgres, Process, free_address, until};
use crate::{
    command::{Run, printed},
    manual::Shell,
    programs,
};

pub struct Cluster {
    dir: TempDir,
    _postgres: Option<Postgres>,
    /// Where the controller listens.
    pub address: SocketAddr,
    /// The `controller` section of each inventory that is written.
    pub controller: String,
}

impl Cluster {
    /// With no state yet.
    pub fn blank() -> Result<Self> {
        let address = free_address();
        Ok(Self {
            dir: tempfile::tempdir()?,
            _postgres: None,
            address,
            controller: format!("{{addresses: ['{address}']}}"),
        })
    }

    /// `body` is an inventory less its `version`, `cluster` and `controller`. With `MUSTER_TEST_POSTGRES` set, the
    /// cluster is kept in PostgreSQL.
    pub fn new(body: &str) -> Result<Self> {
        let cluster = Self::blank()?;
        cluster.apply(body)?;
        if std::env::var_os("MUSTER_TEST_POSTGRES").is_none() {
            return Ok(cluster);
        }
        let postgres = Postgres::start(free_address())?;
        cluster.ok(&format!("migrate --database {}", postgres.url()))?;
        Ok(Self { _postgres: Some(postgres), ..cluster })
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, body: &str) -> Result<()> {
        let text = format!("version: 1\ncluster: test\ncontroller: {}\n{body}\n", self.controller);
        Ok(fs::write(self.path("muster.yaml"), text)?)
    }

    pub fn apply(&self, body: &str) -> Result<String> {
        self.write(body)?;
        self.ok("apply muster.yaml --create --yes")
    }

    /// Arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = Command::new(programs::muster()?);
        command.current_dir(&self.dir).env_remove("MUSTER_CONTROLLER").env("MUSTER_STATE", "state");
        command.env("MUSTER_BACKUP_PASSPHRASE", "correct horse").args(arguments.split_whitespace());
        Ok(command)
    }

    /// The stdout of a command that must succeed.
    pub fn ok(&self, arguments: &str) -> Result<String> {
        self.command(arguments)?.text()
    }

    /// All that a command prints, which must end with this status.
    pub fn exits(&self, code: i32, arguments: &str) -> Result<String> {
        let output = self.command(arguments)?.outcome()?;
        ensure!(output.status.code() == Some(code), "`muster {arguments}`: {}\n{}", output.status, printed(&output));
        Ok(printed(&output))
    }

    /// What a command prints on a terminal of this size. `prefix` goes before it in the shell.
    pub fn on_terminal(&self, (columns, rows): (u32, u32), prefix: &str, arguments: &str) -> Result<Command> {
        let line = format!("stty cols {columns} rows {rows}; {prefix} exec \"$MUSTER\" {arguments}");
        let mut command = Command::new("script");
        command.args(["--quiet", "--flush", "--return", "--command", &line, "/dev/null"]).current_dir(&self.dir);
        command
            .env("MUSTER", programs::muster()?)
            .env("MUSTER_STATE", "state")
            .env("TERM", "xterm")
            .env("SHELL", "/bin/sh");
        command.env_remove("NO_COLOR").env_remove("MUSTER_CONTROLLER");
        Ok(command)
    }

    pub fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.ok(&format!("{arguments} -o json"))?)?)
    }

    pub fn nodes(&self) -> Result<Vec<Value>> {
        Ok(self.json("status")?["nodes"].as_array().context("the status lists no nodes")?.clone())
    }

    pub fn node(&self, name: &str) -> Result<Value> {
        self.json(&format!("show {name}"))
    }

    /// Waits until a field of `muster show` has this value.
    pub fn until(&self, name: &str, field: &str, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        until(&format!("{field} of {name} is {value}"), || Ok(self.node(name)?[field] == value))
            .with_context(|| self.ok(&format!("show {name}")).unwrap_or_default())
    }

    pub fn wait(&self, nodes: &str) -> Result<()> {
        self.ok(&format!("wait {nodes} --timeout 2m")).map(drop)
    }

    pub fn shell(&self) -> Shell<'_> {
        Shell::new(|| {
            let mut sh = Command::new("sh");
            sh.current_dir(self.path(""));
            sh
        })
    }

    /// For agents that ran once, and are gone.
    pub fn wait_even_offline(&self, nodes: &str) -> Result<()> {
        self.wait(&format!("{nodes} --allow-offline"))
    }

    /// What a `wait` prints that must give up.
    pub fn is_not_ready(&self, arguments: &str) -> Result<String> {
        self.exits(1, &format!("wait {arguments} --timeout 1s"))
    }

    pub fn set_secret(&self, name: &str, value: &str) -> Result<String> {
        self.command(&format!("secret set {name}"))?.input(value)?.text()
    }

    pub fn serve(&self) -> Result<Process> {
        self.serve_with("")
    }

    pub fn serve_with(&self, options: &str) -> Result<Process> {
        self.start(&mut self.command(&format!("serve --listen {} {options}", self.address))?)
    }

    pub fn serve_with_file_limit(&self, files: usize) -> Result<Process> {
        let mut command = Command::new("prlimit");
        command.arg(format!("--nofile={files}")).arg(programs::muster()?).current_dir(&self.dir);
        self.start(command.args(["--state", "state", "serve", "--listen", &self.address.to_string()]))
    }

    pub fn serve_on_core(&self, core: usize, options: &str) -> Result<Process> {
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &core.to_string()]).arg(programs::muster()?).current_dir(&self.dir);
        command.args(["--state", "state", "serve", "--listen", &self.address.to_string()]);
        self.start(command.args(options.split_whitespace()))
    }

    fn start(&self, serve: &mut Command) -> Result<Process> {
        let daemon = Process::start(serve, self.path("controller.log"))?;
        until("the controller serves", || Ok(UnixStream::connect(self.path("state/operator.sock")).is_ok()))
            .with_context(|| daemon.log())?;
        Ok(daemon)
    }

    /// A blank machine with the user data that the node or pool has now.
    pub fn machine(&self, name: &str) -> Result<Machine> {
        self.machine_with(&self.ok(&format!("user-data {name}"))?)
    }

    pub fn machine_with(&self, user_data: &str) -> Result<Machine> {
        Machine::new(tempfile::tempdir_in(&self.dir)?.keep(), user_data)
    }

    pub fn database(&self) -> Result<rusqlite::Connection> {
        Ok(rusqlite::Connection::open(self.path("state/muster.db"))?)
    }
}
