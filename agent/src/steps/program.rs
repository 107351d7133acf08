//! What services, hooks and checks share: the files that they watch, and running the operator's programs.

use std::{collections::BTreeMap, ffi::OsString, path::Path, time::Duration};

use anyhow::{Result, bail};
use muster_proto::{AccountName, Spec, StepName, plain_text, spec::Program};

use super::files;
use crate::{
    desired::Desired,
    engine::Key,
    host::{Command, Entry, Host, Output, users},
    plan::Context,
    state::Snapshot,
};

/// Above the longest `timeout`.
pub const PATIENCE: Duration = Duration::from_secs(13 * 3600);
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Starts what stands for a download among files that were read. No link can hold it.
const DOWNLOADED: &str = "\0";
const LOGGED_LINES: usize = 20;
const REPORTED_LINES: usize = 3;
const LINE_CHARS: usize = 250;

/// The spec's files that are at or under these paths, held ones included.
pub fn files_under<'a>(spec: &'a Spec, paths: &[impl AsRef<str>]) -> Vec<&'a str> {
    let files = spec.files.iter().filter(|(_, file)| !file.directory).map(|(path, _)| path.as_str());
    let held = spec.held.iter().filter(|hold| hold.step == StepName::Files).map(|hold| hold.item.as_str());
    let is_under = |file: &&str| paths.iter().any(|path| Path::new(file).starts_with(path.as_ref()));
    files.chain(held).filter(is_under).collect()
}

/// The spec's files that the command names.
pub fn files_in<'a>(spec: &'a Spec, program: &Program) -> Vec<&'a str> {
    let mut files = files_under(spec, &["/"]);
    files.retain(|file| program.run.iter().any(|word| word == file));
    files
}

pub fn read_files<'a>(context: &Context, files: impl IntoIterator<Item = &'a str>) -> Result<Snapshot> {
    let read = |path: &str| match context.desired.spec.files.get(path).and_then(|file| file.download.as_ref()) {
        Some(_) => Ok(Some(Entry::Link { target: format!("{DOWNLOADED}{}", files::installed(context, path)) })),
        None => context.host.read(path),
    };
    files.into_iter().map(|path| Ok((path.to_owned(), read(path)?))).collect()
}

/// Whether writing back what `read_files` gave would undo Muster's change, and nothing else.
pub fn can_be_put_back(spec: &Spec, path: &str, earlier: Option<&Entry>) -> bool {
    let was_download = matches!(earlier, Some(Entry::Link { target }) if target.starts_with(DOWNLOADED));
    !was_download && !spec.files.get(path).is_some_and(|file| file.block || file.download.is_some())
}

/// One of the operator's programs, with the environment that all of them get.
pub fn command(host: &Host, spec: Option<&Spec>, words: &[String], user: Option<&AccountName>) -> Result<Command> {
    let Some((name, arguments)) = words.split_first() else { bail!("there is nothing to run") };
    let account = user.map_or("root", |user| user.as_str());
    let (command, home) = match user {
        _ if host.is_sandbox() => (Command::new(name, arguments), host.root().into()),
        None => (Command::new(name, arguments), OsString::from(users::find(host, account)?.home)),
        Some(_) => {
            let user = users::find(host, account)?;
            let ids = [format!("--reuid={}", user.owner.uid), format!("--regid={}", user.owner.gid)];
            (
                Command::new("/usr/bin/setpriv", ids).args(["--init-groups", "--", name]).args(arguments),
                user.home.into(),
            )
        }
    };
    let command = command.env("PATH", PATH).env("LC_ALL", "C.UTF-8").env("HOME", home).env("USER", account);
    Ok(command.through(spec.and_then(|spec| spec.proxy.as_ref())))
}

/// Whatever it leaves running is ended with it. Only the end of its output is kept, with no secret in it.
pub fn run(context: &Context, key: &Key, program: &Program, environment: BTreeMap<String, OsString>) -> Result<()> {
    let command = command(&context.host, Some(&context.desired.spec), &program.run, program.user.as_ref())?;
    let command = environment.into_iter().fold(command, |command, (name, value)| command.env(&name, value));
    let command = command.deadline(Duration::from_millis(program.timeout_ms)).with_its_children();
    let output = match context.host.output(&command) {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => output,
        Err(error) => bail!("{}: {}", program.run[0], error.root_cause()),
    };
    if key.step == StepName::Hooks {
        last_lines(&context.desired, &output, LOGGED_LINES)
            .iter()
            .for_each(|line| tracing::info!("{key} said: {line}"));
    }
    bail!(failure(&context.desired, &output))
}

/// How it ended, and its last words.
pub fn failure(desired: &Desired, output: &Output) -> String {
    let ending = output.status.code().map_or_else(|| output.status.to_string(), |code| format!("exit status {code}"));
    [vec![ending], last_lines(desired, output, REPORTED_LINES)].concat().join("; ")
}

pub fn last_lines(desired: &Desired, output: &Output, count: usize) -> Vec<String> {
    let said = desired.redact(if output.stderr.trim().is_empty() { &output.stdout } else { &output.stderr });
    let mut lines: Vec<_> = said.lines().rev().filter(|line| !line.trim().is_empty()).take(count).map(end_of).collect();
    lines.reverse();
    lines
}

/// The start of a long line may be where the output was cut, in the middle of a secret.
fn end_of(line: &str) -> String {
    let start = line.char_indices().rev().nth(LINE_CHARS - 1).map_or(0, |(index, _)| index);
    plain_text(&line[start..], 2 * LINE_CHARS)
}
