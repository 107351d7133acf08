//! Turns other tools' names into ones that an inventory takes.

use std::collections::{HashMap, HashSet};

/// A DNS label, short enough for a number to follow it.
pub fn label(text: &str) -> String {
    if let Ok(name) = text.parse::<muster_proto::NodeName>() {
        return name.to_string();
    }
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut label = words.join("-").to_ascii_lowercase();
    label.truncate(55);
    if label.is_empty() { "unnamed".into() } else { label.trim_end_matches('-').into() }
}

/// A name for a role, a secret or a local account.
pub fn identifier(text: &str) -> String {
    let name: String = text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    if name.is_empty() { "_".into() } else { name }
}

/// Hands out each name once.
#[derive(Default)]
pub struct Unique {
    taken: HashSet<String>,
    repeats: HashMap<String, usize>,
}

impl Unique {
    pub fn claim_exactly(&mut self, name: &str) -> bool {
        self.taken.insert(name.to_owned())
    }

    pub fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.claim_exactly(&name) {
            let stem: String = wanted.chars().take(55).collect();
            let repeat = self.repeats.entry(stem.clone()).or_insert(1);
            *repeat += 1;
            name = format!("{stem}-{repeat}");
        }
        name
    }
}

/// A list for a note, cut short where it would drown the others.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 40;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
