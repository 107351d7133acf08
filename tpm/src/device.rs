//! Carries commands to the kernel's device or to swtpm's socket, and brings back the responses.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tpm2_protocol::constant::TPM_MAX_COMMAND_SIZE;

use crate::Fault;

/// For a socket. The kernel has deadlines of its own.
const PATIENCE: Duration = Duration::from_secs(60);
/// TPM_TAG_RSP_COMMAND, with which a TPM 1.2 starts its refusal of any TPM 2.0 command.
const TPM_1_2_TAG: [u8; 2] = [0x00, 0xc4];

pub struct Device {
    file: File,
    path: PathBuf,
    pub is_socket: bool,
}

impl Device {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let fault = |error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Fault::Missing(path.into()),
            _ => Fault::Other(format!("open {}: {error}", path.display())),
        };
        let kind = fs::metadata(path).map_err(fault)?.file_type();
        let file = if kind.is_socket() {
            connect(path)
        } else if kind.is_char_device() {
            File::options().read(true).write(true).open(path)
        } else {
            return Err(Fault::Missing(path.into()));
        };
        Ok(Self { file: file.map_err(fault)?, path: path.into(), is_socket: kind.is_socket() })
    }

    pub fn exchange(&self, command: &[u8]) -> Result<Vec<u8>, Fault> {
        let response = (&self.file).write_all(command).and_then(|()| self.read_response());
        match response {
            Ok(response) if response.starts_with(&TPM_1_2_TAG) => Err(Fault::Missing(self.path.clone())),
            Ok(response) => Ok(response),
            Err(error) => Err(Fault::Other(format!("the TPM at {} does not answer: {error}", self.path.display()))),
        }
    }

    /// Asks for all of it at once, since older kernels drop what the first read leaves.
    fn read_response(&self) -> io::Result<Vec<u8>> {
        let mut buffer = [0; TPM_MAX_COMMAND_SIZE];
        let mut length = 0;
        loop {
            match (&self.file).read(&mut buffer[length..]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(more) => length += more,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            if let [_, _, a, b, c, d, ..] = buffer[..length]
                && length >= u32::from_be_bytes([a, b, c, d]) as usize
            {
                return Ok(buffer[..length].to_vec());
            }
        }
    }
}

/// Goes by way of the directory's descriptor, since a socket's address has room for only 107 bytes.
fn connect(path: &Path) -> io::Result<File> {
    let path = path.canonicalize()?;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::NotFound)?;
    let directory = File::open(parent)?;
    let socket = UnixStream::connect(Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(OwnedFd::from(socket).into())
}
