//! The files of one import, which share its limits.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use muster_inventory::{
    Findings, Position, bad_input, decode, read_bounded,
    yaml::{self, Yaml},
};

use super::limits::{MAX_BYTES, MAX_VALUES, yaml_weight};

#[derive(Default)]
pub struct Input {
    bytes: usize,
    values: usize,
    pub warnings: Vec<String>,
}

pub struct File {
    pub name: String,
    pub text: String,
}

impl File {
    /// The line itself is not shown, since it may hold a password.
    pub fn error(&self, at: Position, message: impl Into<String>) -> anyhow::Error {
        let mut findings = Findings::default();
        findings.add(at, message);
        findings.into_problems(&self.name, "").into()
    }

    /// The first line that is neither blank nor a comment.
    pub fn first_line(&self) -> &str {
        let is_content = |line: &&str| !line.is_empty() && !line.starts_with(['#', ';']);
        self.text.lines().map(str::trim).find(is_content).unwrap_or_default()
    }
}

impl Input {
    pub fn read(&mut self, path: &Path) -> Result<File> {
        let (name, bytes) = match directory_of(path) {
            Some(_) => (path.display().to_string(), fs::File::open(path).and_then(read_bounded)),
            None => ("<stdin>".to_owned(), read_bounded(std::io::stdin())),
        };
        let bytes = bytes.map_err(|error| bad_input(format!("read {name}: {error}")))?;
        self.bytes += bytes.len();
        if self.bytes > MAX_BYTES {
            return Err(bad_input(format!("read {name}: the files together are larger than {} MiB", MAX_BYTES >> 20)));
        }
        Ok(File { text: decode(&name, &bytes)?, name })
    }

    pub fn yaml(&mut self, file: &File) -> Result<Yaml> {
        let (mut findings, mut warnings) = (Findings::default(), Findings::default());
        let document = yaml::parse_leniently(&file.text, &mut findings, &mut warnings);
        let document = document.filter(|_| findings.count() == 0);
        let document = document.ok_or_else(|| findings.into_problems(&file.name, ""))?;
        for repeat in warnings.into_problems(&file.name, "").0 {
            self.warnings.push(format!("{}:{}: {}; the last value counts", file.name, repeat.line, repeat.message));
        }
        self.count_values(yaml_weight(&document)).map_err(|why| file.error(Position::START, why))?;
        Ok(document)
    }

    pub fn count_values(&mut self, values: usize) -> Result<(), String> {
        self.values += values;
        if self.values > MAX_VALUES {
            return Err(format!("written out in full, the input has more than {MAX_VALUES} values"));
        }
        Ok(())
    }
}

pub fn names(paths: &[PathBuf]) -> String {
    muster_inventory::words::list(paths.iter().map(|path| path.display()))
}

/// Standard input has none.
pub fn directory_of(path: &Path) -> Option<&Path> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    (path != Path::new("-")).then(|| parent.unwrap_or(Path::new(".")))
}

/// A directory's entries in order, less hidden files and editors' backups.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(|error| bad_input(format!("read {}: {error}", directory.display())))?;
    paths.retain(|path| !file_name(path).starts_with('.') && !file_name(path).ends_with('~'));
    paths.sort();
    Ok(paths)
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn extension(path: &Path) -> &str {
    path.extension().and_then(|name| name.to_str()).unwrap_or_default()
}
