//! Reads another tool's settings by name, and remembers which were read, so that the rest can be reported.

use std::{cell::RefCell, collections::HashSet, str::FromStr};

use anyhow::Result;
use indexmap::IndexSet;
use muster_inventory::{
    Position,
    yaml::{self, Value, Yaml},
};

use super::{draft::Draft, input::File};

pub struct Settings<'a> {
    file: &'a File,
    document: &'a Yaml,
    /// Paths that were looked into.
    entered: RefCell<HashSet<String>>,
    /// Paths that were dealt with, with all that lies below them.
    taken: RefCell<HashSet<String>>,
}

/// A place in the settings, which may be empty.
#[derive(Clone)]
pub struct Setting<'a> {
    settings: &'a Settings<'a>,
    pub path: String,
    at: Position,
    yaml: Option<&'a Yaml>,
}

impl<'a> Settings<'a> {
    pub fn new(file: &'a File, document: &'a Yaml) -> Self {
        Self { file, document, entered: RefCell::default(), taken: RefCell::default() }
    }

    pub fn top(&'a self) -> Setting<'a> {
        Setting { settings: self, path: String::new(), at: self.document.at, yaml: Some(self.document) }
    }

    /// Names keys and never values. The entries of a list, or of the map at `alike`, are reported as one.
    pub fn report_unread(&self, draft: &mut Draft, alike: &str) {
        let mut unread = IndexSet::new();
        self.find_unread(self.document, "", "", alike, &mut unread);
        let unread: Vec<_> = unread.into_iter().collect();
        unread.chunks(8).for_each(|keys| draft.not_carried(format!("`{}`", keys.join("`, `"))));
    }

    fn find_unread(&self, yaml: &Yaml, path: &str, shown: &str, alike: &str, unread: &mut IndexSet<String>) {
        let is_entered = self.entered.borrow().contains(path);
        match &yaml.value {
            _ if self.taken.borrow().contains(path) => {}
            Value::Null { .. } => {}
            Value::Map(map) if is_entered => map.iter().for_each(|(key, entry)| {
                let shown = join(shown, if path == alike && !path.is_empty() { "*" } else { key });
                self.find_unread(&entry.value, &join(path, key), &shown, alike, unread);
            }),
            Value::List(items) if is_entered => items.iter().enumerate().for_each(|(index, item)| {
                self.find_unread(item, &format!("{path}[{index}]"), &format!("{shown}[*]"), alike, unread);
            }),
            _ => drop(unread.insert(shown.to_owned())),
        }
    }
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

impl<'a> Setting<'a> {
    /// Follows keys that are joined by dots.
    pub fn get(&self, keys: &str) -> Self {
        keys.split('.').fold(self.clone(), |setting, key| setting.child(key))
    }

    fn child(&self, key: &str) -> Self {
        self.settings.entered.borrow_mut().insert(self.path.clone());
        let entry = self.yaml.and_then(Yaml::as_map).and_then(|map| map.get(key));
        let at = entry.map_or(self.at, |entry| entry.key_at);
        Self { settings: self.settings, path: join(&self.path, key), at, yaml: entry.map(|entry| &entry.value) }
    }

    /// Also if it has no value.
    pub fn is_listed(&self) -> bool {
        self.yaml.is_some()
    }

    pub fn is_set(&self) -> bool {
        self.yaml.is_some_and(|yaml| !yaml.is_null())
    }

    /// Counts it as dealt with.
    pub fn take(&self) -> Option<&'a Yaml> {
        self.settings.taken.borrow_mut().insert(self.path.clone());
        self.yaml.filter(|yaml| !yaml.is_null())
    }

    pub fn error(&self, why: impl AsRef<str>) -> anyhow::Error {
        let what = if self.path.is_empty() { "the file".into() } else { format!("`{}`", self.path) };
        self.settings.file.error(self.at, format!("{what} {}", why.as_ref()))
    }

    pub fn required<T>(&self, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.error("is missing"))
    }

    /// Empty text counts as absent, which is how Terraform writes what it does not know yet.
    pub fn text(&self) -> Result<Option<&'a str>> {
        let Some(yaml) = self.take() else { return Ok(None) };
        let text =
            yaml.as_str().ok_or_else(|| self.error(format!("must be a single value, and is {}", yaml.kind())))?;
        Ok(Some(text.trim()).filter(|text| !text.is_empty()))
    }

    pub fn parse<T: FromStr>(&self, what: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| self.error(format!("must be {what}, and is {text:?}")));
        self.text()?.map(parse).transpose()
    }

    pub fn number(&self) -> Result<Option<u32>> {
        self.parse("a whole number")
    }

    pub fn flag(&self) -> Result<Option<bool>> {
        let parse =
            |text| yaml::boolean(text).ok_or_else(|| self.error(format!("must be true or false, and is {text:?}")));
        self.text()?.map(parse).transpose()
    }

    /// Anything but a list stands for a list of one.
    pub fn items(&self) -> Vec<Self> {
        let Some(Yaml { value: Value::List(items), .. }) = self.yaml else {
            return self.is_set().then(|| self.clone()).into_iter().collect();
        };
        self.settings.entered.borrow_mut().insert(self.path.clone());
        let item = |(index, yaml): (usize, &'a Yaml)| Self {
            settings: self.settings,
            path: format!("{}[{index}]", self.path),
            at: yaml.at,
            yaml: Some(yaml),
        };
        items.iter().enumerate().map(item).collect()
    }

    pub fn list<T: FromStr>(&self, what: &str) -> Result<Vec<T>> {
        self.items().iter().filter_map(|item| item.parse(what).transpose()).collect()
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let Some(yaml) = self.yaml.filter(|yaml| !yaml.is_null()) else { return Ok(Vec::new()) };
        let map = yaml.as_map().ok_or_else(|| self.error(format!("must be a map, and is {}", yaml.kind())))?;
        self.settings.entered.borrow_mut().insert(self.path.clone());
        Ok(map.keys().map(|key| (&**key, self.child(key))).collect())
    }
}
