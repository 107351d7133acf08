//! YAML or JSON as a tree that remembers where each value stood and how it was spelled.
//!
//! Scalars stay text until a reader knows what it wants, so a node called `no` or `007` keeps its name.

mod parser;

use std::sync::Arc;

use indexmap::IndexMap;

use crate::problem::Position;

pub use self::parser::{parse, parse_further, parse_leniently, pasted_before};

pub const MAX_DEPTH: usize = 64;
/// Counted with every alias written out.
pub const MAX_VALUES: usize = 5_000_000;

#[derive(Debug, Clone)]
pub struct Yaml {
    pub at: Position,
    pub value: Value,
}

#[derive(Debug, Clone)]
pub enum Value {
    /// It is blank if nothing at all was written.
    Null {
        is_blank: bool,
    },
    Scalar(Arc<str>, Style),
    List(Arc<[Yaml]>),
    Map(Arc<Map>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Bare,
    Quoted,
    /// `|`, whose lines are the file's lines.
    Block,
    /// A template gave it, so it is never a template itself.
    Given {
        is_number: bool,
    },
}

pub type Map = IndexMap<Arc<str>, Entry>;

#[derive(Debug, Clone)]
pub struct Entry {
    pub key_at: Position,
    /// Without quotes, so that a template takes `10` for a number.
    pub is_key_bare: bool,
    pub value: Yaml,
}

impl Entry {
    pub fn new(key_at: Position, value: Yaml) -> Self {
        Self { key_at, is_key_bare: false, value }
    }
}

/// What a scalar means where nothing says what type it should have.
pub enum Untyped<'a> {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(&'a str),
}

pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

impl<'a> Untyped<'a> {
    /// A number is one only if it prints as it was typed: `0644` and `1.10` stay text.
    pub fn of(text: &'a str, style: Style) -> Self {
        if !matches!(style, Style::Bare | Style::Given { is_number: true }) {
            return Self::Text(text);
        }
        let integer = || text.parse().ok().filter(|number: &i64| number.to_string() == text);
        let float = || text.parse().ok().filter(|number: &f64| number.is_finite() && format!("{number:?}") == text);
        let typed = boolean(text).map(Self::Bool).or_else(|| integer().map(Self::Integer));
        typed.or_else(|| float().map(Self::Float)).unwrap_or(Self::Text(text))
    }
}

impl From<Untyped<'_>> for minijinja::Value {
    fn from(untyped: Untyped<'_>) -> Self {
        match untyped {
            Untyped::Bool(value) => value.into(),
            Untyped::Integer(value) => value.into(),
            Untyped::Float(value) => value.into(),
            Untyped::Text(value) => value.into(),
        }
    }
}

impl Yaml {
    pub fn map(at: Position, map: Map) -> Self {
        Self { at, value: Value::Map(Arc::new(map)) }
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.value, Value::Null { is_blank: true })
    }

    pub fn is_given(&self) -> bool {
        matches!(self.value, Value::Scalar(_, Style::Given { .. }))
    }

    /// Whether both mean the same, wherever they stand and however they are quoted.
    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            (Value::Null { .. }, Value::Null { .. }) => true,
            (Value::Scalar(one, _), Value::Scalar(theirs, _)) => one == theirs || self.to_json() == other.to_json(),
            (Value::List(one), Value::List(theirs)) => {
                one.len() == theirs.len() && one.iter().zip(theirs.iter()).all(|(one, theirs)| one.is_same(theirs))
            }
            (Value::Map(one), Value::Map(theirs)) => {
                let has = |(key, entry): (_, &Entry)| theirs.get(key).is_some_and(|it| entry.value.is_same(&it.value));
                one.len() == theirs.len() && one.iter().all(has)
            }
            _ => false,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null { .. })
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Value::Map(map) = &self.value { Some(map) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Value::Scalar(text, _) = &self.value { Some(text) } else { None }
    }

    /// A key set to null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Yaml> {
        self.as_map()?.get(key).map(|entry| &entry.value).filter(|value| !value.is_null())
    }

    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null { .. } => "nothing",
            Value::Scalar(..) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null { .. } => serde_json::Value::Null,
            Value::Scalar(text, style) => match Untyped::of(text, *style) {
                Untyped::Bool(value) => value.into(),
                Untyped::Integer(value) => value.into(),
                Untyped::Float(value) => value.into(),
                Untyped::Text(value) => value.into(),
            },
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(map) => map.iter().map(|(key, entry)| (key.to_string(), entry.value.to_json())).collect(),
        }
    }
}
