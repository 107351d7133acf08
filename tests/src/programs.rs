//! Finds the programs under test: in `MUSTER_BIN_DIR`, or where cargo put them for this profile.

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::command::Run;

pub fn muster() -> Result<PathBuf> {
    find("muster")
}

pub fn agent() -> Result<PathBuf> {
    find("muster-agent")
}

/// Builds the agent for an architecture with the packages' linker. That takes minutes the first time.
pub fn packaged_agent(architecture: &str) -> Result<PathBuf> {
    let mut build = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("lab/packaged-agent.sh"));
    Ok(build.arg(architecture).stderr(Stdio::inherit()).text()?.trim_end().into())
}

pub fn swarm() -> Result<PathBuf> {
    find("muster-swarm")
}

/// To preload into a program whose clock is to be wrong.
pub fn libfaketime() -> Result<PathBuf> {
    let library = PathBuf::from(format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH));
    ensure!(library.is_file(), "{} is missing", library.display());
    Ok(library)
}

fn find(name: &str) -> Result<PathBuf> {
    let program = directory()?.join(name);
    ensure!(
        program.is_file(),
        "{} is not built: run `cargo build --workspace`, or name its directory in MUSTER_BIN_DIR",
        program.display()
    );
    if env::var_os("MUSTER_BIN_DIR").is_none() {
        require_fresh(&program)?;
    }
    Ok(program)
}

/// `cargo test -p muster-tests` builds no program. Cargo lists a program's sources in a file beside it.
fn require_fresh(program: &Path) -> Result<()> {
    static CHECKED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let mut checked = muster_proto::lock(&CHECKED);
    if checked.iter().any(|known| known == program) {
        return Ok(());
    }
    let (built, list) = (program.metadata()?.modified()?, fs::read_to_string(program.with_extension("d")));
    for source in list.unwrap_or_default().split_whitespace().skip(1) {
        let is_newer = fs::metadata(source).and_then(|found| found.modified()).is_ok_and(|changed| changed > built);
        ensure!(!is_newer, "{} is older than {source}: run `make build`", program.display());
    }
    checked.push(program.to_owned());
    Ok(())
}

fn directory() -> Result<PathBuf> {
    if let Some(directory) = env::var_os("MUSTER_BIN_DIR") {
        return path::absolute(directory).context("read MUSTER_BIN_DIR");
    }
    let mut directory = env::current_exe().context("find the running program")?;
    directory.pop();
    if directory.ends_with("deps") {
        directory.pop();
    }
    Ok(directory)
}
