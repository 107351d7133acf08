//! A hosted directory's accounts, and the servers that have its domain.

use anyhow::Result;
use muster_proto::NodeName;

use super::{
    Db, Transaction,
    value::{FromRow, Row, values},
};
use crate::model::{AccountRow, DirectoryRow, Domain};

impl FromRow for AccountRow {
    fn read(row: &mut Row) -> Result<Self> {
        let ((is_group, id), (is_locked, lock_serial, password_serial)) = row.take()?;
        Ok(Self { is_group, id, is_locked, lock_serial, password_serial })
    }
}

impl Db {
    pub async fn directory(&mut self) -> Result<DirectoryRow> {
        let select = "SELECT directory_founding, directory_serial, directory_last_id FROM cluster";
        let (founding, serial, last_id) = self.one(select, values![]).await?;
        let select = "SELECT name, is_group, id, is_locked, lock_serial, password_serial FROM directory_accounts";
        let rows: Vec<(String, AccountRow)> = self.all(select, values![]).await?;
        let accounts = rows.into_iter().map(|(name, row)| Ok((name.parse()?, row))).collect::<Result<_>>()?;
        Ok(DirectoryRow { founding, serial, last_id, accounts })
    }

    pub async fn domain(&mut self) -> Result<Domain> {
        let (name, founding) = self.one("SELECT directory_domain, directory_founding FROM cluster", values![]).await?;
        let copies: Vec<(NodeName, bool)> =
            self.all("SELECT name, is_outdated FROM directory_copies ORDER BY name", values![]).await?;
        let with =
            |wanted| copies.iter().filter(|(_, is_outdated)| *is_outdated == wanted).map(|it| it.0.clone()).collect();
        Ok(Domain { name, founding, holders: with(false), outdated: with(true) })
    }
}

impl Transaction {
    /// Writes what differs from `before`, and leaves the founding alone.
    pub async fn put_directory_accounts(&mut self, before: &DirectoryRow, after: &DirectoryRow) -> Result<()> {
        let upsert = "INSERT INTO directory_accounts (name, is_group, id, is_locked, lock_serial, password_serial)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (name) DO UPDATE SET id = $3, is_locked = $4, lock_serial = $5, password_serial = $6";
        for (name, row) in after.accounts.iter().filter(|(name, row)| before.accounts.get(*name) != Some(row)) {
            let AccountRow { is_group, id, is_locked, lock_serial, password_serial } = row;
            self.run(upsert, values![name.as_str(), is_group, id, is_locked, lock_serial, password_serial]).await?;
        }
        let update = "UPDATE cluster SET directory_serial = $1, directory_last_id = $2";
        self.run(update, values![after.serial, after.last_id]).await
    }

    pub async fn put_domain(&mut self, domain: &Domain) -> Result<()> {
        let update = "UPDATE cluster SET directory_domain = $1, directory_founding = $2";
        self.run(update, values![domain.name, domain.founding]).await?;
        self.script("DELETE FROM directory_copies").await?;
        for (names, is_outdated) in [(&domain.holders, false), (&domain.outdated, true)] {
            for name in names {
                self.run(
                    "INSERT INTO directory_copies (name, is_outdated) VALUES ($1, $2)",
                    values![name, is_outdated],
                )
                .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn forget_directory_copy(&mut self, name: &NodeName) -> Result<()> {
        self.run("DELETE FROM directory_copies WHERE name = $1", values![name]).await
    }
}
