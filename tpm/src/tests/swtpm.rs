//! A TPM for one test.

use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

use super::SECRET;
use crate::{Fault, StoredKeys, Tpm};

pub struct Swtpm {
    process: Child,
    dir: TempDir,
}

impl Swtpm {
    pub fn start() -> Self {
        // Longer than a socket's address can be.
        let dir = TempDir::with_prefix("tpm-".repeat(30)).unwrap();
        let process = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "swtpm", "socket", "--tpm2", "--tpmstate", "dir=."])
            .args(["--server", "type=unixio,path=tpm", "--ctrl", "type=unixio,path=tpm.ctrl"])
            .args(["--flags", "not-need-init,startup-clear", "--log", "file=log"])
            .current_dir(&dir)
            .spawn()
            .unwrap();
        let swtpm = Self { process, dir };
        let deadline = Instant::now() + Duration::from_secs(60);
        while let Err(fault) = Tpm::open(&swtpm.path("tpm")) {
            assert!(Instant::now() < deadline, "{fault}");
            thread::sleep(Duration::from_millis(10));
        }
        swtpm
    }

    pub fn with_keys() -> (Self, StoredKeys) {
        let swtpm = Self::start();
        let keys = swtpm.open().create_keys().unwrap();
        (swtpm, keys)
    }

    pub fn open(&self) -> Tpm {
        Tpm::open(&self.path("tpm")).unwrap()
    }

    /// Claims, and answers the challenge. Returns the endorsement key's hash.
    pub fn enrol(&self, keys: &StoredKeys) -> Result<[u8; 32], Fault> {
        let claimed = self.open().claim(keys)?.check().unwrap();
        assert_eq!(self.open().activate(keys, &claimed.challenge(&SECRET).unwrap())?, SECRET);
        Ok(claimed.endorsement_hash)
    }

    /// Runs a shell script with tpm2-tools, which leave objects loaded.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.try_shell(script);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn try_shell(&self, script: &str) -> Output {
        let mut shell = Command::new("bash");
        shell.args(["-eo", "pipefail", "-c", script]).env("TPM2TOOLS_TCTI", "swtpm:path=tpm");
        shell.current_dir(&self.dir).output().unwrap()
    }

    pub fn define_index(&self, index: &str, attributes: &str, contents: &[u8]) {
        fs::write(self.path("contents"), contents).unwrap();
        let size = contents.len();
        self.shell(&format!("tpm2_nvdefine {index} -s {size} -a 'ownerwrite|{attributes}'"));
        self.shell(&format!("tpm2_nvwrite {index} -C o -i contents"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
