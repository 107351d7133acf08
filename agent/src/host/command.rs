//! Runs a program with a list of arguments, a deadline, a fixed environment and bounded output.

use std::{
    ffi::OsString,
    fmt, future,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use muster_proto::{plain_text, spec::Proxy};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::{sleep, timeout},
};

use crate::engine::Cancellation;

pub const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_DEADLINE: Duration = Duration::from_secs(180);
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// A daemon that the program started may hold its pipes open for ever.
const PIPE_GRACE: Duration = Duration::from_secs(2);
const CANCELLATION_POLL: Duration = Duration::from_millis(100);
const TERMINATION_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq)]
pub struct Command {
    program: String,
    arguments: Vec<String>,
    environment: Vec<(String, OsString)>,
    input: Vec<u8>,
    deadline: Duration,
    ends_children: bool,
    directory: PathBuf,
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Why a program was not left to end by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interruption {
    Deadline,
    Cancellation,
}

#[derive(Debug, thiserror::Error)]
#[error("timed out after {}", humantime::format_duration(*.0))]
pub struct TimedOut(Duration);

impl Command {
    pub fn new(program: &str, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        let (environment, input, ends_children) = Default::default();
        let (program, directory) = (program.into(), "/".into());
        Self { program, arguments, environment, input, deadline: DEFAULT_DEADLINE, ends_children, directory }
    }

    pub fn args(mut self, more: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.arguments.extend(more.into_iter().map(Into::into));
        self
    }

    /// The environment is never printed.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn through(self, proxy: Option<&Proxy>) -> Self {
        proxy.into_iter().flat_map(Proxy::environment).fold(self, |command, (name, value)| command.env(&name, value))
    }

    /// The way to pass a secret: input is never printed.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// What it leaves running in its process group is killed when it ends.
    pub fn with_its_children(self) -> Self {
        Self { ends_children: true, ..self }
    }

    pub(super) fn within(self, directory: PathBuf) -> Self {
        Self { directory, ..self }
    }

    /// Blocks, so it belongs on a task's own thread.
    pub(super) fn execute(&self) -> Result<Output> {
        match self.execute_until(None)? {
            (output, None) => Ok(output),
            (_, Some(_)) => bail!(TimedOut(self.deadline)),
        }
    }

    /// Also gives what a program had printed when it was interrupted.
    pub(super) fn execute_until(&self, cancellation: Option<&Cancellation>) -> Result<(Output, Option<Interruption>)> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.supervise(cancellation))
    }

    async fn supervise(&self, cancellation: Option<&Cancellation>) -> Result<(Output, Option<Interruption>)> {
        let mut child = tokio::process::Command::new(&self.program)
            .args(&self.arguments)
            .env_clear()
            .envs([("PATH", PATH), ("LC_ALL", "C")])
            .envs(self.environment.iter().cloned())
            .current_dir(&self.directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot start it")?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (stdin, out, err) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program that does not read its input says why in its status.
                let _ = stdin.write_all(&self.input).await;
            }
        };
        let finished = {
            let mut pipes = std::pin::pin!(async {
                tokio::join!(feed, keep_tail(out, &mut stdout), keep_tail(err, &mut stderr));
            });
            let exit = async {
                let (status, is_drained) = tokio::select! {
                    () = &mut pipes => (child.wait().await, true),
                    status = child.wait() => (status, false),
                };
                let _ = group.filter(|_| self.ends_children).map(|group| kill_process_group(group, Signal::KILL));
                if !is_drained {
                    let _ = timeout(PIPE_GRACE, pipes).await;
                }
                status
            };
            tokio::select! {
                status = timeout(self.deadline, exit) => status.map_err(|_| Interruption::Deadline),
                () = cancelled(cancellation) => Err(Interruption::Cancellation),
            }
        };
        let interruption = finished.as_ref().err().copied();
        if interruption.is_some() {
            for signal in [Signal::TERM, Signal::KILL] {
                let _ = group.map(|group| kill_process_group(group, signal));
                let _ = timeout(TERMINATION_GRACE, child.wait()).await;
            }
        }
        let status = finished.unwrap_or(Ok(ExitStatus::from_raw(Signal::KILL.as_raw())))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok((Output { status, stdout: text(&stdout), stderr: text(&stderr) }, interruption))
    }
}

async fn cancelled(cancellation: Option<&Cancellation>) {
    let Some(cancellation) = cancellation else { return future::pending().await };
    while !cancellation.is_cancelled() {
        sleep(CANCELLATION_POLL).await;
    }
}

async fn keep_tail(pipe: Option<impl AsyncRead + Unpin>, tail: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    let mut chunk = vec![0; 8192];
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        if tail.len() + length > MAX_OUTPUT_BYTES {
            tail.drain(..MAX_OUTPUT_BYTES / 2);
        }
        tail.extend_from_slice(&chunk[..length]);
    }
}

impl Output {
    /// The program's last words, or else its exit status.
    pub fn complaint(&self) -> String {
        let text = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        if lines.is_empty() {
            return self.status.to_string();
        }
        plain_text(&lines[lines.len().saturating_sub(4)..].join("; "), 700)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.program)?;
        self.arguments.iter().try_for_each(|argument| write!(f, " {argument}"))
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;

    #[test]
    fn input_reaches_the_program_and_is_never_printed() {
        let command = Command::new("cat", ["-"]).input("hunter2");
        assert_eq!(command.execute().unwrap().stdout, "hunter2");
        assert_eq!(format!("{command:?}"), "cat -");
    }

    #[test]
    fn output_and_time_are_bounded() {
        let flood = Command::new("head", ["-c", "10000000", "/dev/zero"]).execute().unwrap();
        assert!(flood.status.success() && flood.stdout.len() <= MAX_OUTPUT_BYTES);
        let error = Command::new("sleep", ["600"]).deadline(Duration::from_millis(20)).execute().unwrap_err();
        assert_eq!(error.to_string(), "timed out after 20ms");
    }

    #[test]
    fn children_end_with_their_parent_and_at_its_deadline() {
        for (script, deadline) in [("", 60_000), ("; wait", 2000)] {
            let file = tempfile::NamedTempFile::new().unwrap();
            // The child holds the lock for as long as it lives.
            let script = format!("exec 9>{}; flock 9; sleep 600 & echo held >&9 {script}", file.path().display());
            let command = Command::new("sh", ["-c", &script]).deadline(Duration::from_millis(deadline));
            assert_eq!(command.with_its_children().execute().is_ok(), deadline == 60_000);
            assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "held\n");
            let free = Command::new("flock", ["--wait", "60", file.path().to_str().unwrap(), "true"]).execute();
            assert!(free.unwrap().status.success());
        }
    }

    #[test]
    fn a_sandbox_runs_nothing() {
        assert!(Host::sandbox("/nonexistent").run(&Command::new("true", ["x"])).is_err());
    }
}
