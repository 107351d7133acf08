//! An inventory as the operator wrote it, with the local files that it names. This is what a generation stores.

mod stores;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::Path,
};

use anyhow::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use stores::read_bounded;

use self::stores::{Disk, Sent};
use crate::{
    Inventory, Problems,
    bad_input::bad_input,
    documents::{Documents, decode},
    edition::Edition,
    local_files::LocalFiles,
    problem::Findings,
    sections,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The file's name, for messages.
    pub name: String,
    pub text: String,
    /// Included files too. Each path is relative to the main file, unless it is absolute.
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
        let files = LocalFiles::new(Disk::new(directory), Edition::CURRENT);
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
        let (files, findings) = (self.sent_files(), &mut Findings::default());
        let documents = Documents::read(&self.name, &self.text, &files, findings);
        sections::read(documents.parsed()?, files, self.edition, findings)
    }

    fn sent_files(&self) -> LocalFiles {
        LocalFiles::new(Sent::new(self.files.clone(), self.executables.clone()), self.edition)
    }

    fn build(&self, files: LocalFiles, render: bool) -> Result<Inventory, Problems> {
        let mut findings = Findings::default();
        let documents = Documents::read(&self.name, &self.text, &files, &mut findings);
        let inventory =
            documents.parsed().and_then(|parsed| sections::read(parsed, files, self.edition, &mut findings));
        if let Some(inventory) = inventory.as_ref().filter(|_| render) {
            super::check::check(inventory, &documents, &mut findings);
        }
        inventory.filter(|_| findings.count() == 0).ok_or_else(|| documents.problems(findings))
    }
}
