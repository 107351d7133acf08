//! What statements take and give, the same on both databases.

use anyhow::{Context, Result, bail};
use muster_proto::{NodeName, SecretName};

use crate::identity::NodeKey;

/// A result with more rows than this is heavy work.
pub const ROWS_IN_PLACE: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
}

/// A statement's parameters, `$1` first.
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::value::Parameter::value(&$value)),*] };
}
pub(super) use values;

pub trait Parameter {
    fn value(&self) -> Value;
}

macro_rules! parameters {
    ($($type:ty: $it:ident => $value:expr;)*) => {$(
        impl Parameter for $type {
            fn value(&self) -> Value {
                let $it = self;
                $value
            }
        }
    )*};
}

parameters! {
    i64: it => Value::Integer(*it);
    u64: it => Value::Integer((*it).try_into().unwrap_or(i64::MAX));
    u32: it => Value::Integer((*it).into());
    bool: it => Value::Integer((*it).into());
    // PostgreSQL's text cannot hold a NUL.
    str: it => Value::Text(it.replace('\0', "\u{fffd}"));
    String: it => it.as_str().value();
    NodeName: it => it.as_str().value();
    SecretName: it => it.as_str().value();
    [u8]: it => Value::Blob(it.to_vec());
    Vec<u8>: it => Value::Blob(it.clone());
    NodeKey: it => it.as_bytes().value();
}

impl<T: Parameter + ?Sized> Parameter for &T {
    fn value(&self) -> Value {
        (*self).value()
    }
}

impl<T: Parameter> Parameter for Option<T> {
    fn value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::value)
    }
}

/// Gives its columns in order.
pub struct Row(pub std::vec::IntoIter<Value>);

impl Row {
    pub fn take<T: FromRow>(&mut self) -> Result<T> {
        T::read(self)
    }
}

/// Reads one column, or several.
pub trait FromRow: Sized {
    fn read(row: &mut Row) -> Result<Self>;
}

macro_rules! columns {
    ($($type:ty: $variant:ident($it:ident) => $value:expr;)*) => {$(
        impl FromRow for $type {
            fn read(row: &mut Row) -> Result<Self> {
                let Some(Value::$variant($it)) = row.0.next() else {
                    bail!("a stored value is not of the type {}", stringify!($variant));
                };
                Ok($value)
            }
        }
    )*};
}

columns! {
    i64: Integer(it) => it;
    u64: Integer(it) => it.try_into()?;
    u32: Integer(it) => it.try_into()?;
    bool: Integer(it) => it != 0;
    String: Text(it) => it;
    NodeName: Text(it) => it.parse()?;
    Vec<u8>: Blob(it) => it;
    NodeKey: Blob(it) => NodeKey::from_bytes(&it).context("a stored key is malformed")?;
}

impl<T: FromRow> FromRow for Option<T> {
    fn read(row: &mut Row) -> Result<Self> {
        if row.0.as_slice().first() != Some(&Value::Null) {
            return row.take().map(Some);
        }
        row.0.next();
        Ok(None)
    }
}

impl FromRow for Vec<Value> {
    fn read(row: &mut Row) -> Result<Self> {
        Ok(row.0.by_ref().collect())
    }
}

impl<A: FromRow, B: FromRow> FromRow for (A, B) {
    fn read(row: &mut Row) -> Result<Self> {
        Ok((row.take()?, row.take()?))
    }
}

impl<A: FromRow, B: FromRow, C: FromRow> FromRow for (A, B, C) {
    fn read(row: &mut Row) -> Result<Self> {
        Ok((row.take()?, row.take()?, row.take()?))
    }
}
