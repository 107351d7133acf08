//! A connection to the embedded database. Its calls do not yield, since a look-up takes less time than a change of thread.

use std::{path::Path, time::Duration};

use anyhow::Result;
use rusqlite::{
    CachedStatement, OpenFlags, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};

use super::value::{FromRow, ROWS_IN_PLACE, Row, Value};
use crate::threads::heavy;

pub struct Connection(rusqlite::Connection);

impl Connection {
    /// The file must exist. An empty one is a new database.
    pub fn open(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.set_prepared_statement_cache_capacity(128);
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        // Or a master key that has been replaced would still open what is left in free space.
        connection.pragma_update(None, "secure_delete", "ON")?;
        // What undoes one job of a batch need not outlive a crash.
        connection.pragma_update(None, "temp_store", "MEMORY")?;
        Ok(Self(connection))
    }

    /// SQLite would number `$2` by where it first stands.
    fn prepare(&self, statement: &str) -> Result<CachedStatement<'_>> {
        Ok(self.0.prepare_cached(&statement.replace('$', "?"))?)
    }

    pub fn script(&self, statements: &str) -> Result<()> {
        Ok(self.0.execute_batch(statements)?)
    }

    pub fn change(&self, statement: &str, values: &[Value]) -> Result<bool> {
        Ok(self.prepare(statement)?.execute(params_from_iter(values))? > 0)
    }

    pub fn select<T: FromRow>(&self, statement: &str, values: &[Value]) -> Result<Vec<T>> {
        let mut statement = self.prepare(statement)?;
        let width = statement.column_count();
        let (mut rows, mut found) = (statement.query(params_from_iter(values))?, Vec::new());
        let mut read_up_to = |count| {
            while found.len() < count {
                let Some(row) = rows.next()? else { return anyhow::Ok(false) };
                let columns = (0..width).map(|index| read(row.get_ref(index)?)).collect::<Result<Vec<_>>>()?;
                found.push(Row(columns.into_iter()).take()?);
            }
            Ok(true)
        };
        if read_up_to(ROWS_IN_PLACE)? {
            heavy(|| read_up_to(usize::MAX))?;
        }
        Ok(found)
    }
}

fn read(value: ValueRef<'_>) -> Result<Value> {
    Ok(match value {
        ValueRef::Null => Value::Null,
        ValueRef::Text(_) => Value::Text(value.as_str()?.to_owned()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
        _ => Value::Integer(value.as_i64()?),
    })
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Integer(number) => parameter.assign_int(*number),
            Self::Text(text) => parameter.assign_transient_text(text),
            Self::Blob(bytes) => parameter.assign_transient_blob(bytes),
        }
    }
}
