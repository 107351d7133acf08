//! A program in the background, which ends with its owner.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        Ok(Self { child: command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its connections stay open, as those of a machine that hangs do.
    pub fn freeze(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::STOP)?)
    }

    pub fn thaw(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::CONT)?)
    }

    pub fn ask_to_stop(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::TERM)?)
    }

    /// As Ctrl-C does.
    pub fn interrupt(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::INT)?)
    }

    pub fn exit_code(&mut self) -> Result<Option<i32>> {
        super::until("the program has ended", || Ok(!self.is_running())).map_err(|error| error.context(self.log()))?;
        Ok(self.child.wait()?.code())
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn until_logged(&self, text: &str) -> Result<()> {
        super::until(&format!("{text:?} is logged"), || Ok(self.log().contains(text)))
            .map_err(|error| error.context(self.log()))
    }
}

/// Sends SIGKILL.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
