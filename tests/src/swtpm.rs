//! A software TPM 2.0, for a sandboxed agent or for a VM.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_tpm::Tpm;

use crate::command::eventually;
use crate::firmware_log;
pub use crate::firmware_log::SecureBoot;

const PATIENCE: Duration = Duration::from_secs(60);
const TPM_CC_CLEAR: u32 = 0x126;
const TPM_CC_HIERARCHY_CHANGE_AUTH: u32 = 0x129;
const TPM_CC_PCR_EXTEND: u32 = 0x182;
const TPM_RH_OWNER: u32 = 0x4000_0001;
const TPM_RS_PW: u32 = 0x4000_0009;
const TPM_RH_PLATFORM: u32 = 0x4000_000c;

/// The state directory is the chip: a new one is another TPM, and starting on an old one is a reboot.
/// It ends on drop, or with the thread that started it.
pub struct Swtpm {
    process: Child,
    socket: PathBuf,
    /// Read beforehand for a VM's TPM, which takes commands only from QEMU.
    hash_for_qemu: Option<String>,
}

impl Swtpm {
    /// Takes commands at `socket`, such as a sandbox's `dev/tpmrm0`. The path may be of any length.
    pub fn at_socket(state: &Path, socket: &Path) -> Result<Self> {
        Self::start(state, socket, &["--flags", "not-need-init,startup-clear", "--server"])
    }

    /// For one run of QEMU, which ends it. Only [`Self::endorsement_hash`] works on it.
    pub fn for_qemu(state: &Path) -> Result<Self> {
        let hash = Self::at_socket(state, &state.join("commands"))?.endorsement_hash()?;
        let mut swtpm = Self::start(state, &state.join("control"), &["--ctrl"])?;
        swtpm.hash_for_qemu = Some(hash);
        Ok(swtpm)
    }

    /// The last of `options` takes the socket.
    fn start(state: &Path, socket: &Path, options: &[&str]) -> Result<Self> {
        let (directory, name) = socket.parent().zip(socket.file_name()).context("the socket has no directory")?;
        fs::create_dir_all(state)?;
        fs::create_dir_all(directory)?;
        let (state, log) = (state.canonicalize()?, state.join("log"));
        let process = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "swtpm", "socket", "--tpm2"])
            .args(["--tpmstate", &format!("dir={}", state.display())])
            .args(options)
            .arg(format!("type=unixio,path={}", name.display()))
            .current_dir(directory)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::options().create(true).append(true).open(&log)?)
            .spawn()
            .context("start swtpm")?;
        let swtpm = Self { process, socket: socket.into(), hash_for_qemu: None };
        eventually(&format!("swtpm listens; see {}", log.display()), PATIENCE, || swtpm.connect())?;
        Ok(swtpm)
    }

    /// As `sha256:HEX`.
    pub fn endorsement_hash(&self) -> Result<String> {
        match &self.hash_for_qemu {
            Some(hash) => Ok(hash.clone()),
            None => Ok(format!("sha256:{}", hex::encode(Tpm::open(&self.socket)?.endorsement_hash()?))),
        }
    }

    /// As `tpm2_clear` does: stored keys no longer load, and the endorsement key stays the same.
    pub fn clear(&self) -> Result<()> {
        self.run(TPM_CC_CLEAR, TPM_RH_PLATFORM, "", &[])
    }

    /// A new TPM's password is empty.
    pub fn change_owner_password(&self, old: &str, new: &str) -> Result<()> {
        self.run(TPM_CC_HIERARCHY_CHANGE_AUTH, TPM_RH_OWNER, old, &sized(new)?)
    }

    /// Extends PCR 7 as UEFI firmware would, and returns the matching `binary_bios_measurements`. Once for each start.
    pub fn measure_boot(&self, secure_boot: SecureBoot) -> Result<Vec<u8>> {
        let events = firmware_log::pcr_7_events(secure_boot);
        for event in &events {
            let one_sha256_digest = [&[0, 0, 0, 1, 0, 0x0b], event.digest().as_ref()].concat();
            self.run(TPM_CC_PCR_EXTEND, 7, "", &one_sha256_digest)?;
        }
        Ok(firmware_log::encode(&events))
    }

    pub(crate) fn qemu_arguments(&self) -> Result<[String; 6]> {
        ensure!(self.hash_for_qemu.is_some(), "a VM's TPM comes from `Swtpm::for_qemu`");
        let socket = format!("socket,id=tpm,path={}", self.socket.display());
        Ok(["-chardev", &socket, "-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-crb,tpmdev=tpm"]
            .map(Into::into))
    }

    /// Not with tpm2-tools: they connect anew for each command, and a running agent would flush their sessions.
    fn run(&self, code: u32, handle: u32, password: &str, parameters: &[u8]) -> Result<()> {
        ensure!(self.hash_for_qemu.is_none(), "a VM's TPM takes commands only from QEMU");
        let no_nonce_or_attributes = [0; 3];
        let session = [&TPM_RS_PW.to_be_bytes()[..], &no_nonce_or_attributes, &sized(password)?].concat();
        let size = u32::try_from(18 + session.len() + parameters.len())?;
        let header = [size, code, handle, session.len().try_into()?].map(u32::to_be_bytes);
        let mut socket = self.connect()?;
        socket.write_all(&[&[0x80, 0x02], header.as_flattened(), &session, parameters].concat())?;
        let mut response = [0; 10];
        socket.read_exact(&mut response)?;
        ensure!(response[6..] == [0; 4], "the TPM answered command {code:#x} with {}", hex::encode(&response[6..]));
        Ok(())
    }

    /// By way of the directory's descriptor, since a socket's address has room for only 107 bytes.
    fn connect(&self) -> Result<UnixStream> {
        let directory = File::open(self.socket.with_file_name(""))?;
        let name = self.socket.file_name().unwrap_or_default().display();
        let socket = UnixStream::connect(format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(socket)
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn sized(text: &str) -> Result<Vec<u8>> {
    Ok([&u16::try_from(text.len())?.to_be_bytes(), text.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use muster_tpm::{Fault, Lock};

    use super::*;

    #[test]
    #[ignore = "needs swtpm: run make test as root"]
    fn it_boots_locks_and_clears_as_a_machines_tpm_does() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let (state, socket) = (dir.path().join("state"), dir.path().join("long".repeat(30)).join("dev/tpmrm0"));
        let hash = Swtpm::for_qemu(&state)?.endorsement_hash()?;
        let keys = Swtpm::at_socket(&state, &socket).and_then(|_running| Ok(Tpm::open(&socket)?.create_keys()?))?;
        assert!(matches!(Tpm::open(&socket), Err(Fault::Missing(_))));

        for (secure_boot, expected) in [(SecureBoot::On, true), (SecureBoot::Off, false)] {
            let swtpm = Swtpm::at_socket(&state, &socket)?;
            let log = swtpm.measure_boot(secure_boot)?;
            let mut tpm = Tpm::open(&socket)?;
            let key = tpm.claim(&keys)?.check()?.attestation_key;
            assert_eq!(tpm.quote(&keys, b"nonce", &log)?.secure_boot(&key, b"nonce"), Ok(expected));
        }

        let swtpm = Swtpm::at_socket(&state, &socket)?;
        swtpm.change_owner_password("", "secret")?;
        assert_eq!(Tpm::open(&socket)?.sign(&keys, b""), Err(Fault::Locked(Lock::OwnerPassword)));
        swtpm.change_owner_password("secret", "")?;
        swtpm.clear()?;
        assert_eq!(Tpm::open(&socket)?.sign(&keys, b""), Err(Fault::Foreign));
        assert_eq!(swtpm.endorsement_hash()?, hash);
        Ok(())
    }
}
