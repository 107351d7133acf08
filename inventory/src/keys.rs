//! How a key is declared: once, beside its reader, with the shape of its value and its help. The checks for unknown
//! keys and the JSON Schema both come from this.

use std::borrow::Cow;

use muster_proto::{AbsolutePath, UnitName};

/// The keys of one kind of map.
pub struct Keys {
    /// What messages call the map.
    pub of: &'static str,
    pub known: &'static [Key],
}

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub help: &'static str,
    /// Only outside roles, since another role may supply what one lacks.
    pub is_required: bool,
}

pub enum Shape {
    Text,
    /// A list, or a single value.
    Texts,
    /// Relative to the file that it stands in.
    LocalPath,
    Flag,
    Count,
    Duration,
    /// Text that starts with a digit.
    Version,
    /// This number and no other.
    Exactly(u32),
    Choice(&'static dyn Words),
    Map(&'static Keys),
    /// A map within a map of the same keys.
    Again(fn() -> &'static Keys),
    /// A map of anything.
    Data,
    /// A map whose keys the user chooses.
    ByName(&'static Self),
    /// As `ByName`. Each path or unit gets one spelling before roles are merged.
    ByPath(&'static Self),
    ByUnit(&'static Self),
    Either(&'static [Self]),
}

/// The table that a reader gives to `Read::choice`.
pub trait Words {
    fn words(&self) -> Vec<&'static str>;
}

impl<T, const N: usize> Words for [(&'static str, T); N] {
    fn words(&self) -> Vec<&'static str> {
        self.iter().map(|(word, _)| *word).collect()
    }
}

pub const fn key(name: &'static str, shape: Shape, help: &'static str) -> Key {
    Key { name, shape, help, is_required: false }
}

pub const fn required(name: &'static str, shape: Shape, help: &'static str) -> Key {
    Key { name, shape, help, is_required: true }
}

impl Shape {
    /// The shape of a map's value.
    pub fn of_key(&self, name: &str) -> Option<&'static Self> {
        match self {
            Self::Map(keys) => keys.get(name).map(|key| &key.shape),
            Self::Again(keys) => keys().get(name).map(|key| &key.shape),
            Self::ByName(value) | Self::ByPath(value) | Self::ByUnit(value) => Some(value),
            Self::Either(shapes) => shapes.iter().find_map(|shape| shape.of_key(name)),
            _ => None,
        }
    }

    /// Of known keys or values, unlike `Data`.
    pub fn takes_map(&self) -> bool {
        match self {
            Self::Either(shapes) => shapes.iter().any(Self::takes_map),
            _ => matches!(self, Self::Map(_) | Self::Again(_) | Self::ByName(_) | Self::ByPath(_) | Self::ByUnit(_)),
        }
    }

    pub fn takes_list(&self) -> bool {
        match self {
            Self::Either(shapes) => shapes.iter().any(Self::takes_list),
            _ => matches!(self, Self::Texts),
        }
    }

    pub fn takes_local_path(&self) -> bool {
        match self {
            Self::Either(shapes) => shapes.iter().any(Self::takes_local_path),
            _ => matches!(self, Self::LocalPath),
        }
    }

    /// The one spelling of a path or a unit. A bad one is left for its reader to report.
    pub fn normal_key<'a>(&self, name: &'a str) -> Cow<'a, str> {
        let normal = match self {
            Self::ByPath(_) => name.parse::<AbsolutePath>().ok().map(|path| path.to_string()),
            Self::ByUnit(_) => name.parse::<UnitName>().ok().map(|unit| unit.to_string()),
            _ => None,
        };
        normal.map_or(name.into(), Cow::Owned)
    }
}

impl Keys {
    pub fn get(&self, name: &str) -> Option<&'static Key> {
        self.known.iter().find(|key| key.name == name)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.known.iter().map(|key| key.name).collect()
    }
}
