//! The schema's versions. A released migration never changes; a new one is added after it.

use anyhow::{Result, ensure};

use super::{Db, value::values};

const MIGRATIONS: [&str; 8] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    include_str!("migrations/6.sql"),
    include_str!("migrations/7.sql"),
    include_str!("migrations/8.sql"),
];

#[derive(Debug, thiserror::Error)]
#[error("its schema is version {}, and this Muster reads up to {}; upgrade Muster", .0, MIGRATIONS.len())]
pub struct NewerSchema(u64);

impl Db {
    /// 0 for a new database.
    pub(super) async fn schema_version(&mut self) -> Result<u64> {
        let has_versions = match self.is_shared() {
            true => "SELECT to_regclass('schema_versions') IS NOT NULL",
            false => "SELECT COUNT(*) FROM sqlite_schema WHERE name = 'schema_versions'",
        };
        if !self.one::<bool>(has_versions, values![]).await? {
            return Ok(0);
        }
        self.known_schema_version().await
    }

    /// Fails with [`NewerSchema`] if this release must not touch the database.
    pub async fn known_schema_version(&mut self) -> Result<u64> {
        let stored = self.one("SELECT COALESCE(MAX(version), 0) FROM schema_versions", values![]).await?;
        ensure!(stored <= MIGRATIONS.len() as u64, NewerSchema(stored));
        Ok(stored)
    }

    pub(super) async fn is_outdated(&mut self) -> Result<bool> {
        Ok(self.schema_version().await? < MIGRATIONS.len() as u64)
    }

    /// Call it within a write.
    pub(super) async fn upgrade_schema(&mut self) -> Result<()> {
        let stored = self.schema_version().await?;
        self.script("CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)").await?;
        for (version, statements) in (1_u64..).zip(MIGRATIONS).filter(|(version, _)| *version > stored) {
            let statements = match self.is_shared() {
                // Text sorts by its bytes, as in SQLite.
                true => statements.replace(" BLOB", " BYTEA").replace(" TEXT", r#" TEXT COLLATE "C""#),
                false => statements.to_owned(),
            };
            self.script(&statements).await?;
            if version == 3 {
                self.move_files_out_of_sources().await?;
                self.compress_reports().await?;
            }
            self.run("INSERT INTO schema_versions (version) VALUES ($1)", values![version]).await?;
        }
        Ok(())
    }
}
