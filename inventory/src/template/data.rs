//! A template's value as plain data, for a key that takes a list or a map, and for JSON and YAML.

use minijinja::{Environment, Error, ErrorKind, State, Value, value::ValueKind};
use serde::{Serialize, Serializer};

use super::{
    arguments::invalid,
    collections::{items, pairs},
    text::charge,
};
use crate::{
    problem::Position,
    yaml::{self, Entry, MAX_DEPTH, Style, Yaml},
};

/// A filter that leaves its input in the rendering's state.
pub const KEEP: &str = "_keep";
/// Each value takes this much memory, and is charged as that much text.
const VALUE_BYTES: usize = 512;

#[derive(Debug, Clone)]
pub enum Data {
    Null,
    Bool(bool),
    Number(Value),
    Text(String),
    List(Vec<Self>),
    /// No key is a list or a map.
    Map(Vec<(Self, Self)>),
}

impl Data {
    pub fn of(state: &State<'_, '_>, value: &Value) -> Result<Self, Error> {
        Self::within(state, value, 0)
    }

    fn within(state: &State<'_, '_>, value: &Value, depth: usize) -> Result<Self, Error> {
        charge(state, VALUE_BYTES + value.as_str().map_or(0, str::len))?;
        let inner = |value: &Value| Self::within(state, value, depth + 1);
        Ok(match value.kind() {
            _ if depth > MAX_DEPTH => return Err(invalid("this value is nested too deeply, or holds itself")),
            ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
            ValueKind::None => Self::Null,
            ValueKind::Bool => Self::Bool(value.is_true()),
            ValueKind::Number => Self::Number(value.clone()),
            ValueKind::String => Self::Text(value.to_string()),
            ValueKind::Seq | ValueKind::Iterable => {
                Self::List(items(state, value)?.iter().map(inner).collect::<Result<_, _>>()?)
            }
            ValueKind::Map => {
                let entry = |(key, value): &(Value, Value)| match inner(key)? {
                    Self::List(_) | Self::Map(_) => Err(invalid("a key must be text or a number")),
                    key => Ok((key, inner(value)?)),
                };
                Self::Map(pairs(state, value)?.iter().map(entry).collect::<Result<_, _>>()?)
            }
            kind => return Err(invalid(format!("a {kind} is not data"))),
        })
    }

    /// Empty for a list or a map.
    pub fn word(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Number(value) => value.to_string(),
            Self::Text(text) => text.clone(),
            Self::List(_) | Self::Map(_) => String::new(),
        }
    }

    pub fn sort_keys(&mut self) {
        match self {
            Self::List(items) => items.iter_mut().for_each(Self::sort_keys),
            Self::Map(entries) => {
                entries.sort_by_cached_key(
                    |(key, _)| if let Self::Number(it) = key { it.clone() } else { key.word().into() },
                );
                entries.iter_mut().for_each(|(_, value)| value.sort_keys());
            }
            _ => {}
        }
    }

    pub fn to_yaml(&self, at: Position) -> Yaml {
        let value = match self {
            Self::Null => yaml::Value::Null { is_blank: false },
            Self::List(items) => yaml::Value::List(items.iter().map(|item| item.to_yaml(at)).collect()),
            Self::Map(entries) => {
                let entry = |(key, value): &(Self, Self)| (key.word().into(), Entry::new(at, value.to_yaml(at)));
                return Yaml::map(at, entries.iter().map(entry).collect());
            }
            _ => yaml::Value::Scalar(self.word().into(), Style::Given { is_number: matches!(self, Self::Number(_)) }),
        };
        Yaml { at, value }
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Number(value) => match i128::try_from(value.clone()).ok().filter(|_| value.is_integer()) {
                Some(whole) => serializer.serialize_i128(whole),
                None => serializer.serialize_f64(f64::try_from(value.clone()).unwrap_or(f64::NAN)),
            },
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(entries) => serializer.collect_map(entries.iter().map(|(key, value)| (key.word(), value))),
        }
    }
}

pub fn add_to(environment: &mut Environment<'static>) {
    environment.add_filter(KEEP, |state: &mut State<'_, '_>, value: &Value| {
        let data = Data::of(state, value)?;
        state.get_or_insert_extension(data);
        Ok::<_, Error>("")
    });
}
