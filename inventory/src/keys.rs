//! How a key is declared: once, beside its reader, with the shape of its value and its help. The checks for unknown
//! keys and the JSON Schema both come from this.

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
    Flag,
    Count,
    Duration,
    /// Text that starts with a digit.
    Version,
    /// This number and no other.
    Exactly(u32),
    Choice(&'static dyn Words),
    Map(&'static Keys),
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

impl Keys {
    pub fn get(&self, name: &str) -> Option<&Key> {
        self.known.iter().find(|key| key.name == name)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.known.iter().map(|key| key.name).collect()
    }
}
