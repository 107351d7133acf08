//! Reads the members of a tar or zip archive. It writes nothing.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

pub struct Member {
    /// Relative, with no `.`, `..` or empty part.
    pub path: String,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    File {
        mode: u32,
        modified: Option<SystemTime>,
    },
    Directory,
    Link(String),
    /// Another name for the member with this path.
    HardLink(String),
}

type Visit<'a> = dyn FnMut(Member, &mut dyn Read) -> Result<()> + 'a;

/// Leaves out the members that have no more than `strip` parts.
pub fn each_member(mut file: &File, strip: u32, visit: &mut Visit<'_>) -> Result<()> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(262).read_to_end(&mut start)?;
    file.rewind()?;
    let bytes = BufReader::new(file);
    let tar: Box<dyn Read> = match &start[..] {
        [.., b'u', b's', b't', b'a', b'r'] if start.len() == 262 => Box::new(bytes),
        [b'P', b'K', ..] => return each_in_zip(bytes, strip, visit),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(bytes, true)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(bytes)?),
        _ => bail!("it is not a zip archive, nor a tar archive that is plain or packed with gzip, xz, bzip2 or zstd"),
    };
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry.context("read the archive")?;
        let (header, target) = (entry.header(), entry.link_name_bytes().unwrap_or_default());
        let kind = match header.entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let modified = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(header.mtime().unwrap_or(0)));
                Some(Kind::File { mode: header.mode()?, modified })
            }
            EntryType::Directory => Some(Kind::Directory),
            EntryType::Symlink => Some(Kind::Link(text(&target)?)),
            EntryType::Link => Some(Kind::HardLink(inner_path(&target, strip)?)),
            EntryType::XGlobalHeader => continue,
            _ => None,
        };
        let path = inner_path(&entry.path_bytes(), strip)?;
        let kind = kind.with_context(|| format!("its member {path:?} is a device or a pipe"))?;
        if !path.is_empty() {
            visit(Member { path, kind }, &mut entry)?;
        }
    }
    Ok(())
}

fn each_in_zip(bytes: impl Read + Seek, strip: u32, visit: &mut Visit<'_>) -> Result<()> {
    let mut archive = zip::ZipArchive::new(bytes).context("read the archive")?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).context("read the archive")?;
        let path = inner_path(entry.name_raw(), strip)?;
        let kind = match (entry.is_dir(), entry.is_symlink()) {
            (true, _) => Kind::Directory,
            (_, true) => Kind::Link(io::read_to_string(entry.by_ref().take(4096))?),
            _ => {
                Kind::File { mode: entry.unix_mode().filter(|mode| mode & 0o777 != 0).unwrap_or(0o644), modified: None }
            }
        };
        if !path.is_empty() {
            visit(Member { path, kind }, &mut entry)?;
        }
    }
    Ok(())
}

fn text(name: &[u8]) -> Result<String> {
    String::from_utf8(name.into()).with_context(|| format!("the name \"{}\" in it is not UTF-8", name.escape_ascii()))
}

fn inner_path(name: &[u8], strip: u32) -> Result<String> {
    let name = text(name)?;
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    ensure!(!name.starts_with('/') && !parts.contains(&".."), "its member {name:?} would lie outside the directory");
    ensure!(!name.contains('\0') && parts.iter().all(|part| part.len() <= 255), "no file can have the name {name:?}");
    Ok(parts.get(strip as usize..).unwrap_or_default().join("/"))
}
