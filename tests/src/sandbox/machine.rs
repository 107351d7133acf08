//! A directory that stands for one machine's disk.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Output},
};

use anyhow::{Context, Result, ensure};

use super::Process;
use crate::{
    command::{Run, printed},
    programs,
};

pub struct Machine {
    dir: PathBuf,
}

impl Machine {
    pub(super) fn new(dir: PathBuf, user_data: &str) -> Result<Self> {
        let machine = Self { dir };
        machine.write("/sys/class/dmi/id/product_uuid", &format!("{:032x}\n", fastrand::u128(..)))?;
        fs::write(machine.dir.join("user-data"), user_data)?;
        Ok(machine)
    }

    /// Takes over all of another machine's disk. The hardware id is not on the disk.
    pub fn clone_disk_of(&self, other: &Self) -> Result<()> {
        Command::new("cp").arg("-a").args([other.path("/etc"), other.path("/var"), self.path("/")]).run()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.join("root").join(path.trim_start_matches('/'))
    }

    pub fn read(&self, path: &str) -> Result<String> {
        fs::read_to_string(self.path(path)).with_context(|| format!("read {path}"))
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        fs::create_dir_all(self.path(path).parent().context("a file has a directory")?)?;
        Ok(fs::write(self.path(path), text)?)
    }

    pub fn command(&self, subcommand: &str) -> Result<Command> {
        let mut command = Command::new(programs::agent()?);
        command.arg(subcommand).arg("--root").arg(self.path("/"));
        if subcommand == "run" {
            command.arg("--user-data").arg(self.dir.join("user-data"));
        }
        Ok(command)
    }

    pub fn install(&self, user_data: &str) -> Result<Output> {
        let file = self.dir.join("user-data-to-install");
        fs::write(&file, user_data)?;
        self.command("install")?.arg("--user-data").arg(file).outcome()
    }

    /// Installs, and runs the agent until it is ready with nothing but what that left on the disk.
    pub fn install_and_converge(&self, user_data: &str) -> Result<()> {
        let output = self.install(user_data)?;
        ensure!(output.status.success(), "install: {}", printed(&output));
        Command::new(programs::agent()?).args(["run", "--once", "--timeout", "2m", "--root"]).arg(self.path("/")).run()
    }

    /// Runs the agent until it is ready, and returns what it printed.
    pub fn converge(&self) -> Result<String> {
        self.command("run")?.args(["--once", "--timeout", "2m"]).text()
    }

    /// What an agent prints that must fail within the timeout.
    pub fn fails_within(&self, timeout: &str) -> Result<String> {
        let output = self.command("run")?.args(["--once", "--timeout", timeout]).outcome()?;
        ensure!(output.status.code() == Some(1), "the agent: {}\n{}", output.status, printed(&output));
        Ok(printed(&output))
    }

    pub fn refusal(&self) -> Result<String> {
        let printed = self.fails_within("2m")?;
        ensure!(printed.contains("refused by the controller"), "the agent was not refused:\n{printed}");
        Ok(printed)
    }

    /// Its agent runs the programs of `muster run` and `drain`, in the machine's root.
    pub fn start_obedient(&self) -> Result<Process> {
        Process::start(self.command("run")?.arg("--allow-commands"), self.dir.join("agent.log"))
    }

    pub fn start(&self) -> Result<Process> {
        Process::start(&mut self.command("run")?, self.dir.join("agent.log"))
    }
}
