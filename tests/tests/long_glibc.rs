//! The agent, linked as the packages link it, under the loader and libraries of AlmaLinux 8's glibc.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use muster_tests::command::{Run, printed};
use muster_tests::programs;
use muster_tests::sandbox::{Cluster, Process, assert_has};

fn install_old_glibc() -> Result<PathBuf> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("lab/old-glibc.sh");
    Ok(Path::new(Command::new(script).stderr(Stdio::inherit()).text()?.trim_end()).canonicalize()?)
}

fn under(glibc: &Path, program: &Path) -> Command {
    let mut command = Command::new(glibc.join("lib64/ld-2.28.so"));
    command.args(["--inhibit-cache", "--library-path"]).arg(glibc.join("lib64")).arg(program);
    command.env_remove("LD_LIBRARY_PATH").env("LD_BIND_NOW", "1");
    command
}

fn libraries_of(process: &Process) -> Result<BTreeSet<PathBuf>> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.id()))?;
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    Ok(files.filter(|file| file.contains(".so")).map(PathBuf::from).collect())
}

#[test]
#[ignore = "builds the agent again, and needs micromamba: run make test-long as root"]
fn the_packaged_agent_turns_ready_on_glibc_2_28() -> Result<()> {
    let (glibc, agent) = (install_old_glibc()?, programs::packaged_agent("x86_64")?);
    // An ordinary build is refused, so this loader does judge.
    let ordinary = under(&glibc, &programs::agent()?).arg("--version").outcome()?;
    assert_has(&printed(&ordinary), "version `GLIBC_2.34' not found");

    let mut cluster = Cluster::blank()?;
    cluster.address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    cluster.controller = format!("{{addresses: ['localhost:{}']}}", cluster.address.port());
    cluster.apply(
        "nodes: {n1: {}}\nsecrets: {token: {generate: password}}\nroles: {all: {files: {/etc/token: {secret: token}}}}",
    )?;
    let _controller = cluster.serve()?;
    let machine = cluster.machine("n1")?;
    let run = machine.command("run")?;
    let process = Process::start(under(&glibc, &agent).args(run.get_args()), cluster.path("agent.log"))?;
    cluster.wait("n1").map_err(|error| error.context(process.log()))?;
    assert_eq!(machine.read("/etc/token")?, cluster.ok("secret get token")?);

    // This glibc loads its NSS module only to look a name up.
    let libraries = libraries_of(&process)?;
    ensure!(libraries.contains(&glibc.join("lib64/libnss_files-2.28.so")), "no NSS module is among {libraries:?}");
    ensure!(libraries.iter().all(|file| file.starts_with(&glibc)), "some of {libraries:?} are this machine's");
    Ok(())
}
