//! An inventory as the operator wrote it, with the local files that it names. This is what a generation stores.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Mutex,
};

use anyhow::Result;
use muster_proto::lock;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Inventory, Problems,
    bad_input::bad_input,
    edition::Edition,
    local_files::{Fetched, LocalFiles},
    problem::{Findings, Position},
    sections,
};

const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The file's name, for messages.
    pub name: String,
    pub text: String,
    /// By the path as the inventory gives it.
    #[serde(serialize_with = "encode_files", deserialize_with = "decode_files")]
    pub files: BTreeMap<String, Vec<u8>>,
    /// Those of `files` that their owner may run.
    #[serde(default)]
    pub executables: BTreeSet<String>,
    #[serde(default)]
    pub edition: Edition,
}

#[derive(Serialize, Deserialize)]
struct Encoded(#[serde(with = "muster_proto::in_base64")] Vec<u8>);

fn encode_files<S: Serializer>(files: &BTreeMap<String, Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(files.iter().map(|(path, bytes)| (path, Encoded(bytes.clone()))))
}

fn decode_files<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Vec<u8>>, D::Error> {
    let files = BTreeMap::<String, Encoded>::deserialize(deserializer)?;
    Ok(files.into_iter().map(|(path, Encoded(bytes))| (path, bytes)).collect())
}

impl Source {
    /// One that is yet to be checked, and so meets today's rules.
    pub fn new(name: String, text: String, files: BTreeMap<String, Vec<u8>>) -> Self {
        Self { name, text, files, executables: BTreeSet::new(), edition: Edition::CURRENT }
    }

    pub fn has_same_content(&self, other: &Self) -> bool {
        (&self.text, &self.files, &self.executables) == (&other.text, &other.files, &other.executables)
    }

    /// Reads and fully checks an inventory. `-` is standard input.
    pub fn load(path: &Path) -> Result<(Self, Inventory)> {
        let from_stdin = path == Path::new("-");
        let name = if from_stdin { "<stdin>".to_owned() } else { path.display().to_string() };
        let bytes = if from_stdin { read_bounded(std::io::stdin()) } else { File::open(path).and_then(read_bounded) };
        let text = decode(&name, &bytes.map_err(|error| bad_input(format!("read {name}: {error}")))?)?;
        Self::load_text(name, text, path.parent().unwrap_or(Path::new("")))
    }

    /// As `load`, with the local files that the text names in `directory`.
    pub fn load_text(name: String, text: String, directory: &Path) -> Result<(Self, Inventory)> {
        let directory = directory.to_owned();
        let files = LocalFiles::new(move |relative| {
            let path = directory.join(relative);
            fetch(&path).map_err(|error| format!("read {}: {error}", path.display()))
        });
        let mut source = Self::new(name, text, BTreeMap::new());
        let inventory = source.build(files, true)?;
        for file in inventory.local_files.fetched() {
            source.files.insert(file.path.clone(), file.bytes.to_vec());
            if file.is_executable {
                source.executables.insert(file.path.clone());
            }
        }
        Ok((source, inventory))
    }

    /// Finds every error, rendering each node's templates.
    pub fn check(&self) -> Result<Inventory, Problems> {
        self.build(self.sent_files(), true)
    }

    /// For a source that has passed `check` before. Renders nothing.
    pub fn parse(&self) -> Result<Inventory, Problems> {
        self.build(self.sent_files(), false)
    }

    /// As much as can be read of one that `parse` refuses. It must give no node a spec, since any part may be missing.
    pub fn parse_in_part(&self) -> Option<Inventory> {
        let mut findings = Findings::default();
        sections::read(&super::yaml::parse(&self.text, &mut findings)?, self.sent_files(), self.edition, &mut findings)
    }

    fn sent_files(&self) -> LocalFiles {
        let (sent, executables) = (Mutex::new(self.files.clone()), self.executables.clone());
        LocalFiles::new(move |path| {
            let bytes = lock(&sent).remove(path).ok_or_else(|| format!("{path} was not sent"))?;
            Ok(Fetched { bytes, is_executable: executables.contains(path) })
        })
    }

    fn build(&self, files: LocalFiles, render: bool) -> Result<Inventory, Problems> {
        let mut findings = Findings::default();
        let document = super::yaml::parse(&self.text, &mut findings);
        let inventory = document.as_ref().and_then(|top| sections::read(top, files, self.edition, &mut findings));
        if let Some((inventory, document)) = inventory.as_ref().zip(document.as_ref()).filter(|_| render) {
            super::check::check(inventory, &self.text, document, &mut findings);
        }
        inventory.filter(|_| findings.count() == 0).ok_or_else(|| findings.into_problems(&self.name, &self.text))
    }
}

fn fetch(path: &Path) -> std::io::Result<Fetched> {
    let file = File::open(path)?;
    let is_executable = file.metadata()?.permissions().mode() & 0o100 != 0;
    Ok(Fetched { bytes: read_bounded(file)?, is_executable })
}

pub fn read_bounded(reader: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}

/// UTF-8, or what a byte order mark says, with every line ending as `\n`.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String, Problems> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let Some(offset) = text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) else {
        return Ok(text);
    };
    let mut findings = Findings::default();
    findings.add(Position::after(&text[..offset]), "this is not UTF-8; save the file as UTF-8");
    Err(findings.into_problems(name, &text))
}
