//! The inventory of each generation, and the local files that it names. A file is stored once, by its digest.

use anyhow::{Context, Result};
use muster_inventory::Source;
use muster_proto::digest;

use super::{Db, value::values};

impl Db {
    pub async fn source(&mut self, generation: u64) -> Result<Source> {
        let json: String = self.one("SELECT source FROM generations WHERE number = $1", values![generation]).await?;
        let mut source: Source = serde_json::from_str(&json)?;
        let select = "SELECT path, bytes FROM generation_files LEFT JOIN contents USING (digest) WHERE generation = $1";
        for (path, bytes) in self.all::<(String, Option<Vec<u8>>)>(select, values![generation]).await? {
            source.files.insert(path.clone(), bytes.with_context(|| format!("the stored copy of {path} is gone"))?);
        }
        Ok(source)
    }

    /// Returns the rest of the source, for the generation's row.
    pub(super) async fn put_files(&mut self, generation: u64, source: &Source) -> Result<String> {
        for (path, bytes) in &source.files {
            let digest = digest([&bytes[..]]);
            let count: u64 = self.one("SELECT COUNT(*) FROM contents WHERE digest = $1", values![digest]).await?;
            if count == 0 {
                self.run("INSERT INTO contents (digest, bytes) VALUES ($1, $2)", values![digest, bytes]).await?;
            }
            let insert = "INSERT INTO generation_files (generation, path, digest) VALUES ($1, $2, $3)";
            self.run(insert, values![generation, path, digest]).await?;
        }
        let Source { name, text, executables, edition, .. } = source;
        let rest = Source::new(name.clone(), text.clone(), Default::default());
        Ok(serde_json::to_string(&Source { executables: executables.clone(), edition: *edition, ..rest })?)
    }

    /// Before version 3, each source held its files. One that is damaged is left for whoever reads it to report.
    pub(super) async fn move_files_out_of_sources(&mut self) -> Result<()> {
        for generation in self.all::<u64>("SELECT number FROM generations", values![]).await? {
            let json: String =
                self.one("SELECT source FROM generations WHERE number = $1", values![generation]).await?;
            if let Some(source) = serde_json::from_str::<Source>(&json).ok().filter(|source| !source.files.is_empty()) {
                let rest = self.put_files(generation, &source).await?;
                self.run("UPDATE generations SET source = $2 WHERE number = $1", values![generation, rest]).await?;
            }
        }
        Ok(())
    }
}
