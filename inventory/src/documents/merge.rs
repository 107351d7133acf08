//! Makes one tree of an inventory's files. A file overrides those that it includes, and must agree with all others.

use std::{borrow::Cow, collections::BTreeSet};

use indexmap::IndexMap;

use crate::{
    file_names::{FileNames, plain_path},
    keys::Shape,
    problem::{Findings, Position},
    role::{BODIES, FILE, ROLE},
    sections::INVENTORY,
    yaml::{Entry, Map, Yaml, boolean},
};

pub struct Part {
    pub yaml: Yaml,
    /// The indices of all that it includes, directly or not.
    pub beneath: BTreeSet<usize>,
}

/// What one file says of one key.
#[derive(Clone, Copy)]
struct Said<'a> {
    part: usize,
    key_at: Position,
    is_key_bare: bool,
    value: &'a Yaml,
}

struct Merger<'a> {
    parts: &'a [Part],
    names: &'a FileNames,
    findings: &'a mut Findings,
    path: Vec<String>,
}

/// The main file is the last of `parts`.
pub fn merge(parts: &[Part], names: &FileNames, findings: &mut Findings) -> Yaml {
    if let [only] = parts {
        return only.yaml.clone();
    }
    let said = parts.iter().enumerate().map(|(part, it)| Said {
        part,
        key_at: it.yaml.at,
        is_key_bare: false,
        value: &it.yaml,
    });
    let mut merger = Merger { parts, names, findings, path: Vec::new() };
    merger.merge_maps(Some(&Shape::Map(&INVENTORY)), false, &said.collect::<Vec<_>>())
}

impl<'a> Merger<'a> {
    fn merge_maps(&mut self, shape: Option<&Shape>, is_in_role: bool, maps: &[Said<'a>]) -> Yaml {
        let is_in_role = is_in_role || matches!(shape, Some(Shape::Map(keys)) if keys.of == ROLE.of);
        let mut by_key = IndexMap::<Cow<'_, str>, Vec<_>>::new();
        for Said { part, value, .. } in maps {
            let entries = value.as_map().into_iter().flatten();
            for (key, entry) in entries.filter(|(key, _)| !self.path.is_empty() || &***key != "include") {
                let key = shape.map_or(Cow::Borrowed(&**key), |shape| shape.normal_key(key));
                by_key.entry(key).or_default().push(Said {
                    part: *part,
                    key_at: entry.key_at,
                    is_key_bare: entry.is_key_bare,
                    value: &entry.value,
                });
            }
        }
        if matches!(shape, Some(Shape::Map(keys)) if keys.of == FILE.of) {
            self.settle_absence(&mut by_key);
        }
        let mut merged = Map::new();
        for (key, said) in by_key {
            self.path.push(key.to_string());
            let entry = self.merge_values(shape.and_then(|shape| shape.of_key(&key)), is_in_role, said);
            merged.extend(entry.map(|entry| (key.into(), entry)));
            self.path.pop();
        }
        Yaml::map(maps.last().map_or(Position::START, |said| said.value.at), merged)
    }

    /// `absent` and a file's content exclude each other, as two values of one key do.
    fn settle_absence(&mut self, by_key: &mut IndexMap<Cow<'_, str>, Vec<Said<'a>>>) {
        let bodies: Vec<_> = BODIES.iter().filter_map(|key| by_key.get(*key)).flatten().copied().collect();
        let Some(absences) = by_key.get_mut("absent") else { return };
        let is_over = |one: &Said<'_>, other: &Said<'_>| self.parts[one.part].beneath.contains(&other.part);
        absences.retain(|absent| !bodies.iter().any(|body| !body.value.is_null() && is_over(body, absent)));
        let Some(absent) = absences.last().filter(|it| it.value.as_str().and_then(boolean) == Some(true)) else {
            return;
        };
        if let Some(body) = bodies.iter().find(|body| body.part != absent.part && !is_over(absent, body)) {
            let (key, place) = (self.path.join("."), self.names.place(body.key_at, absent.key_at));
            self.findings.add(absent.key_at, format!("`{key}` is absent here, and is given {place}; keep one of them"));
        }
    }

    /// `None` if the key is removed.
    fn merge_values(&mut self, shape: Option<&Shape>, is_in_role: bool, mut said: Vec<Said<'a>>) -> Option<Entry> {
        // `roles:` with nothing after it must not remove every role.
        if said.iter().any(|it| !it.value.is_blank()) {
            said.retain(|it| !it.value.is_blank());
        }
        let left = self.not_overridden(&said);
        let (last, others) = left.split_last()?;
        let is_map = |said: &Said<'_>| said.value.as_map().is_some();
        if !others.is_empty() && left.iter().all(is_map) {
            return Some(Entry {
                key_at: last.key_at,
                is_key_bare: last.is_key_bare,
                value: self.merge_maps(shape, is_in_role, &left),
            });
        }
        if let Some(other) = others.iter().find(|other| !self.agree(shape, other, last)) {
            let (key, place) = (self.path.join("."), self.names.place(other.key_at, last.key_at));
            let advice = "keep one of them, or set it in a file that includes both";
            let what = if other.value.is_same(last.value) { "names another file" } else { "has another value" };
            self.findings.add(last.key_at, format!("`{key}` {what} {place}; {advice}"));
        }
        // Within a role, the null goes on to remove the key from the roles beneath.
        let is_removed = last.value.is_null() && !last.value.is_blank() && left.len() < said.len() && !is_in_role;
        (!is_removed).then(|| Entry { key_at: last.key_at, is_key_bare: last.is_key_bare, value: last.value.clone() })
    }

    /// Two maps merge. Anything else replaces what lies beneath it.
    fn not_overridden(&self, said: &[Said<'a>]) -> Vec<Said<'a>> {
        let includers: Vec<_> = said.iter().filter(|it| !self.parts[it.part].beneath.is_empty()).collect();
        let overrides = |over: &Said<'_>, under: &Said<'_>| {
            self.parts[over.part].beneath.contains(&under.part)
                && over.value.as_map().and(under.value.as_map()).is_none()
        };
        said.iter().filter(|under| !includers.iter().any(|over| overrides(over, under))).copied().collect()
    }

    fn agree(&self, shape: Option<&Shape>, one: &Said<'_>, other: &Said<'_>) -> bool {
        let file = |said: &Said<'_>| Some(plain_path(&self.names.local_path(said.value.at, said.value.as_str()?)));
        match file(one).zip(file(other)).filter(|_| shape.is_some_and(Shape::takes_local_path)) {
            Some((one, other)) => one == other,
            None => one.value.is_same(other.value),
        }
    }
}
