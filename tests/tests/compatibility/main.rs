//! What each release in `tests/releases` stored and printed, opened with today's code.

mod json;
mod newer;
mod protocol;
mod refused;
mod stored;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use muster_tests::{command::Run, programs, sandbox::Cluster};

fn each_release(test: impl Fn(&Path) -> Result<()>) -> Result<()> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("releases").read_dir()?;
    let releases: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    ensure!(!releases.is_empty(), "no release is recorded");
    releases.iter().try_for_each(|release| test(release).with_context(|| release.display().to_string()))
}

fn unpack(release: &Path) -> Result<Cluster> {
    let mut cluster = Cluster::blank()?;
    // The recorded user data names it, so only one test may serve.
    cluster.address = ([127, 77, 0, 1], 27443).into();
    Command::new("tar").arg("-xzpf").arg(release.join("stored.tar.gz")).current_dir(cluster.path("")).run()?;
    Ok(cluster)
}

/// Arguments are split at spaces.
fn agent(cluster: &Cluster, root: &str, arguments: &str) -> Result<Command> {
    let mut command = Command::new(programs::agent()?);
    command.current_dir(cluster.path("")).args(["--root", root]).args(arguments.split(' '));
    Ok(command)
}
