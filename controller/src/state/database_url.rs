//! The file that points a state directory at a shared database.

use std::{fs, io, path::Path};

use anyhow::{Context, Result};

use super::{DATABASE_URL, replace_private};
use crate::store::DatabaseUrl;

pub fn stored_url(directory: &Path) -> Result<Option<DatabaseUrl>> {
    let path = directory.join(DATABASE_URL);
    let read = || match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text?.parse().map(Some),
    };
    read().with_context(|| format!("read {}", path.display()))
}

pub fn store_url(directory: &Path, url: &DatabaseUrl) -> Result<()> {
    replace_private(&directory.join(DATABASE_URL), format!("{}\n", url.with_password()).as_bytes())
}
