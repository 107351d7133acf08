//! A PostgreSQL server of a test's own. The store's unit tests include this file too, so it stands alone.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// The server refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    pub address: SocketAddr,
    pub dir: TempDir,
    server: Option<Child>,
}

impl Postgres {
    /// With an empty database, `muster`, which an account of that name owns.
    pub fn start(address: SocketAddr) -> Result<Self> {
        let postgres = Self::blank(address, "UTF8")?;
        postgres.sql("postgres", "CREATE ROLE muster LOGIN PASSWORD 'open/sesame'")?;
        postgres.sql("postgres", "CREATE DATABASE muster OWNER muster")?;
        Ok(postgres)
    }

    /// As `initdb` leaves it.
    pub fn blank(address: SocketAddr, encoding: &str) -> Result<Self> {
        let mut postgres = Self { address, dir: tempfile::tempdir()?, server: None };
        if geteuid().is_root() {
            std::os::unix::fs::chown(&postgres.dir, Some(NOBODY), Some(NOBODY))?;
        }
        let options = "--no-sync --username=root --auth-local=trust --auth-host=reject --no-locale data --encoding";
        let made = postgres.command("initdb")?.args(options.split(' ')).arg(encoding).output()?;
        ensure!(made.status.success(), "initdb: {}", String::from_utf8_lossy(&made.stderr));
        fs::write(
            postgres.dir.path().join("data/pg_hba.conf"),
            "local all all trust\nhost all all all scram-sha-256\n",
        )?;
        postgres.resume()?;
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        format!("postgresql://muster:open%2Fsesame@{}/muster", self.address)
    }

    /// As the server's superuser.
    pub fn sql(&self, database: &str, statement: &str) -> Result<String> {
        let mut psql = self.command("psql")?;
        psql.args(["-XAtq", "-U", "root", "-p", &self.address.port().to_string(), "-d", database, "-c", statement]);
        let output = psql.arg("-h").arg(self.dir.path()).output()?;
        ensure!(output.status.success(), "psql: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// As in a crash: the next start recovers from the log.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            let _ = server.wait();
        }
    }

    pub fn resume(&mut self) -> Result<()> {
        let (log, mut server) = (self.dir.path().join("log"), self.command("postgres")?);
        server.args(["-D", "data", "-h", &self.address.ip().to_string(), "-p", &self.address.port().to_string(), "-k"]);
        self.server = Some(server.arg(self.dir.path()).stderr(File::create(&log)?).spawn()?);
        for _ in 0..1200 {
            if self.sql("postgres", "SELECT").is_ok() {
                return Ok(());
            }
            sleep(Duration::from_millis(100));
        }
        bail!("PostgreSQL did not start:\n{}", fs::read_to_string(log)?)
    }

    /// One of PostgreSQL's programs, as the server's account and with no environment.
    pub fn command(&self, program: &str) -> Result<Command> {
        let versions = fs::read_dir("/usr/lib/postgresql").context("find PostgreSQL")?;
        let installed = versions.flatten().map(|version| version.path().join("bin"));
        let directory: PathBuf =
            installed.filter(|bin| bin.join("initdb").exists()).max().context("find PostgreSQL")?;
        let mut command = Command::new(directory.join(program));
        command.current_dir(&self.dir).env_clear().stdin(std::process::Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Ok(command)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
