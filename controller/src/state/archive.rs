//! A whole state as one tar file, and that file under a passphrase in the `age` format.
//!
//! Both are streamed, so that no step holds the database in memory.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use age::{DecryptError, Decryptor, Encryptor, scrypt, secrecy::SecretString};
use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;

use super::{DATABASE, MASTER_KEY};
use crate::failure::bad_input;

/// scrypt's cost, as a power of two: 256 MiB. It is fixed, so that a small machine opens what a large one wrote.
const WORK_FACTOR: u8 = 18;

const BLOCK: u64 = 512;
const LONGEST_KEY: u64 = 1 << 10;
const DAMAGED: &str = "the file is damaged, or is not a Muster backup";

fn entry<R: Read>(name: &str, size: u64, content: R, taken_at: i64) -> Result<impl Read + use<R>> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_size(size);
    header.set_mode(0o600);
    header.set_mtime(taken_at.try_into()?);
    header.set_cksum();
    let padding = io::repeat(0).take(size.next_multiple_of(BLOCK) - size);
    Ok(io::Cursor::new(*header.as_bytes()).chain(content).chain(padding))
}

fn end() -> impl Read {
    io::repeat(0).take(2 * BLOCK)
}

/// `taken_at` becomes each entry's time.
pub fn pack(entries: &[(&str, &[u8])], taken_at: i64) -> Result<Vec<u8>> {
    let mut archive = Vec::new();
    for (name, bytes) in entries {
        entry(name, bytes.len() as u64, *bytes, taken_at)?.read_to_end(&mut archive)?;
    }
    end().read_to_end(&mut archive)?;
    Ok(archive)
}

/// What the archive of a state holds beside its database.
pub struct Head {
    pub master_key: Vec<u8>,
    pub taken_at: i64,
}

impl Head {
    pub fn pack(&self, database: File) -> Result<impl Read + Send + use<>> {
        let key =
            entry(MASTER_KEY, self.master_key.len() as u64, io::Cursor::new(self.master_key.clone()), self.taken_at)?;
        Ok(key.chain(entry(DATABASE, database.metadata()?.len(), database, self.taken_at)?).chain(end()))
    }

    /// Writes the database to a new file, which is of no use unless this succeeds. It reads `archive` to its end.
    pub fn unpack(archive: impl Read, database: &Path) -> Result<Self> {
        let (mut archive, mut master_key, mut taken_at) = (tar::Archive::new(archive), None, None);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let size = if *entry.path_bytes() == *MASTER_KEY.as_bytes() {
                ensure!(master_key.is_none(), "it holds {MASTER_KEY} twice");
                entry.by_ref().take(LONGEST_KEY).read_to_end(master_key.insert(Vec::new()))? as u64
            } else if *entry.path_bytes() == *DATABASE.as_bytes() {
                ensure!(taken_at.replace(entry.header().mtime()?.try_into()?).is_none(), "it holds {DATABASE} twice");
                let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(database)?;
                let size = io::copy(&mut entry, &mut file)?;
                file.sync_all().map(|()| size)?
            } else {
                bail!("it holds a file that this Muster does not know")
            };
            ensure!(size == entry.size(), "it is cut short");
        }
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        let (master_key, taken_at) = master_key.zip(taken_at).context("it is not a Muster state")?;
        Ok(Self { master_key, taken_at })
    }
}

pub fn encrypt(mut archive: impl Read, passphrase: SecretString, file: impl Write) -> Result<()> {
    let mut recipient = scrypt::Recipient::new(passphrase);
    recipient.set_work_factor(WORK_FACTOR);
    let mut writer = Encryptor::with_recipients(std::iter::once(&recipient as _))?.wrap_output(file)?;
    io::copy(&mut archive, &mut writer)?;
    Ok(writer.finish()?.flush()?)
}

/// The file has proved intact only once the result has been read to its end.
pub fn decrypt(file: impl Read, passphrase: SecretString) -> Result<impl Read> {
    let mut identity = scrypt::Identity::new(passphrase);
    identity.set_max_work_factor(WORK_FACTOR + 2);
    let reader = Decryptor::new(file).map_err(|_| bad_input(DAMAGED))?.decrypt(std::iter::once(&identity as _));
    reader.map(Decrypted).map_err(|error| match error {
        DecryptError::DecryptionFailed => bad_input("the passphrase is wrong"),
        _ => bad_input(DAMAGED),
    })
}

struct Decrypted<R>(R);

impl<R: Read> Read for Decrypted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .map_err(|error| if error.raw_os_error().is_some() { error } else { io::Error::other(DAMAGED) })
    }
}

/// The SHA-256 of all that is left to read.
pub fn checksum(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let (mut context, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; 64 << 10]);
    while let length @ 1.. = reader.read(&mut buffer)? {
        context.update(&buffer[..length]);
    }
    Ok(context.finish().as_ref().to_vec())
}

pub fn is_encrypted(path: &Path) -> io::Result<bool> {
    Ok(Decryptor::new(File::open(path)?).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(archive: &[u8], directory: &Path) -> Result<()> {
        let head = Head::unpack(archive, &directory.join(DATABASE))?;
        crate::state::write_private(&directory.join(MASTER_KEY), &head.master_key)
    }

    #[test]
    fn no_entry_of_a_backup_leaves_the_directory() {
        for (name, kind) in
            [("../out", b'0'), ("sub/../../out", b'0'), ("/out", b'0'), (MASTER_KEY, b'2'), (DATABASE, b'1')]
        {
            let outer = tempfile::tempdir().unwrap();
            let (inner, mut header) = (outer.path().join("state"), tar::Header::new_old());
            let name = name.strip_prefix('/').map_or(name.into(), |name| outer.path().join(name).display().to_string());
            std::fs::create_dir(&inner).unwrap();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(tar::EntryType::new(kind));
            header.set_link_name("../out").unwrap();
            header.set_size(0);
            header.set_cksum();
            assert!(unpack(header.as_bytes(), &inner).is_err(), "{name}");
            assert!(!outer.path().join("out").exists() && !inner.join(MASTER_KEY).is_symlink(), "{name}");
        }
    }

    #[test]
    fn fuzz_archives() {
        muster_fuzz::bytes(&[&pack(&[(MASTER_KEY, b"k"), (DATABASE, b"d")], 1).unwrap()], |archive| {
            let directory = tempfile::tempdir().unwrap();
            let is_whole = unpack(archive, directory.path()).is_ok();
            let count = directory.path().read_dir().unwrap().count();
            assert!(count == 2 || count < 2 && !is_whole);
        });
    }
}
