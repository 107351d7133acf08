//! A whole state as one tar file, and that file under a passphrase in the `age` format.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use age::{DecryptError, Decryptor, Encryptor, scrypt, secrecy::SecretString};
use anyhow::{Context, Result, bail, ensure};

use super::{DATABASE, MASTER_KEY, write_private};
use crate::failure::bad_input;

/// scrypt's cost, as a power of two: 256 MiB. It is fixed, so that a small machine opens what a large one wrote.
const WORK_FACTOR: u8 = 18;

/// `taken_at` becomes each entry's time.
pub fn pack(entries: &[(&str, &[u8])], taken_at: i64) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(taken_at.try_into()?);
        archive.append_data(&mut header, name, *bytes)?;
    }
    Ok(archive.into_inner()?)
}

/// What the archive of a state holds.
pub struct Parts {
    pub master_key: Vec<u8>,
    pub database: Vec<u8>,
    pub taken_at: i64,
}

impl Parts {
    pub fn read(archive: &[u8]) -> Result<Self> {
        let (mut files, mut taken_at) = ([(MASTER_KEY, None), (DATABASE, None)], 0);
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            let file = files.iter_mut().find(|(name, _)| *entry.path_bytes() == *name.as_bytes());
            let (name, content) = file.context("it holds a file that this Muster does not know")?;
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 == entry.size(), "it is cut short");
            ensure!(content.replace(bytes).is_none(), "it holds {name} twice");
            taken_at = entry.header().mtime()?.try_into()?;
        }
        let [(_, Some(master_key)), (_, Some(database))] = files else { bail!("it is not a Muster state") };
        Ok(Self { master_key, database, taken_at })
    }

    pub fn write_to(&self, directory: &Path) -> Result<()> {
        write_private(&directory.join(MASTER_KEY), &self.master_key)?;
        write_private(&directory.join(DATABASE), &self.database)
    }
}

pub fn encrypt(archive: &[u8], passphrase: SecretString) -> Result<Vec<u8>> {
    let mut recipient = scrypt::Recipient::new(passphrase);
    recipient.set_work_factor(WORK_FACTOR);
    let mut writer = Encryptor::with_recipients(std::iter::once(&recipient as _))?.wrap_output(Vec::new())?;
    writer.write_all(archive)?;
    Ok(writer.finish()?)
}

/// Returns nothing until the whole file has proved intact.
pub fn decrypt(file: &[u8], passphrase: SecretString) -> Result<Vec<u8>> {
    let damaged = || bad_input("the file is damaged, or is not a Muster backup");
    let mut identity = scrypt::Identity::new(passphrase);
    identity.set_max_work_factor(WORK_FACTOR + 2);
    let reader = Decryptor::new(file).map_err(|_| damaged())?.decrypt(std::iter::once(&identity as _));
    let mut reader = reader.map_err(|error| match error {
        DecryptError::DecryptionFailed => bad_input("the passphrase is wrong"),
        _ => damaged(),
    })?;
    let mut archive = Vec::new();
    reader.read_to_end(&mut archive).map_err(|_| damaged())?;
    Ok(archive)
}

pub fn is_encrypted(path: &Path) -> io::Result<bool> {
    Ok(Decryptor::new(std::fs::File::open(path)?).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(archive: &[u8], directory: &Path) -> Result<()> {
        Parts::read(archive)?.write_to(directory)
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
