//! Writes an inventory as a person would: keys in the manual's order, short values on one line, placeholders marked.

use std::{collections::HashSet, fmt::Write};

use muster_inventory::yaml::boolean;
use muster_proto::nodeset::natural_order;
use serde_json::{Map, Value};

const WIDTH: usize = 110;
const MARK: &str = "  # PLACEHOLDER";
const SECTIONS: &str =
    "version cluster domain cloud networks controller admin vars nodes pools secrets directory roles";
/// Keys that come before the rest of their map.
const LEADING: &str =
    "all type user names name_from roles ip ip_from public_ip prefix uid uid_from devices source ports";

pub fn write(inventory: &Value, placeholders: &HashSet<String>) -> String {
    let mut writer = Writer { text: String::new(), placeholders };
    for (key, value) in SECTIONS.split(' ').filter_map(|key| Some((key, inventory.get(key)?))) {
        if let Value::Object(section) = value {
            writer.text += &format!("\n{key}:\n");
            writer.entries(section, 2, key == "vars");
        } else {
            writer.item(&format!("{key}:"), value, 0, false);
        }
    }
    writer.text
}

struct Writer<'a> {
    text: String,
    placeholders: &'a HashSet<String>,
}

impl Writer<'_> {
    fn entries(&mut self, map: &Map<String, Value>, indent: usize, is_data: bool) {
        for (key, value) in ordered(map, is_data) {
            // Outside brackets and braces, a nodeset needs no quotes.
            let is_nodeset = key.starts_with(|c: char| c.is_ascii_alphabetic())
                && key.contains(['[', ','])
                && key.chars().all(|c| c.is_ascii_alphanumeric() || "[],-".contains(c));
            let lead = if is_nodeset { format!("{key}:") } else { format!("{}:", string(key)) };
            self.item(&lead, value, indent, is_data || key == "vars");
        }
    }

    /// `lead` is a key with its colon, or a dash.
    fn item(&mut self, lead: &str, value: &Value, indent: usize, is_data: bool) {
        let _ = write!(self.text, "{:indent$}{lead}", "");
        let line = self.inline(value, WIDTH.saturating_sub(indent + lead.len() + 1), is_data);
        match (line, value) {
            (None, Value::Object(map)) if !map.is_empty() => {
                self.text.push('\n');
                self.entries(map, indent + 2, is_data);
            }
            (None, Value::Array(items)) if !items.is_empty() => {
                self.text.push('\n');
                items.iter().for_each(|item| self.item("-", item, indent + 2, is_data));
            }
            // A role with no body.
            (_, Value::Null) if indent == 2 && !is_data => self.text.push('\n'),
            (line, _) => {
                let mark = if self.is_placeholder(value, is_data) { MARK } else { "" };
                let _ = writeln!(self.text, " {}{mark}", line.unwrap_or_else(|| scalar(value)));
            }
        }
    }

    /// Nothing, if it needs more room or holds a placeholder.
    fn inline(&self, value: &Value, room: usize, is_data: bool) -> Option<String> {
        let (brackets, parts): (_, Vec<_>) = match value {
            Value::Array(items) if items.len() < room => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
            Value::Object(map) if map.len() < room => {
                (['{', '}'], ordered(map, is_data).into_iter().map(|(key, value)| (Some(key), value)).collect())
            }
            Value::Array(_) | Value::Object(_) => return None,
            _ => return Some(scalar(value)).filter(|text| text.len() <= room && !self.is_placeholder(value, is_data)),
        };
        let mut line = String::from(brackets[0]);
        for (index, (key, part)) in parts.into_iter().enumerate() {
            line += if index == 0 { "" } else { ", " };
            line.extend(key.map(|key| format!("{}: ", string(key))));
            line +=
                &self.inline(part, room.checked_sub(line.len() + 1)?, is_data || key.is_some_and(|it| it == "vars"))?;
        }
        line.push(brackets[1]);
        Some(line)
    }

    fn is_placeholder(&self, value: &Value, is_data: bool) -> bool {
        !is_data && value.as_str().is_some_and(|text| self.placeholders.contains(text))
    }
}

fn ordered(map: &Map<String, Value>, is_data: bool) -> Vec<(&String, &Value)> {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_by(|(a, _), (b, _)| natural_order(a, b));
    if !is_data {
        entries.sort_by_cached_key(|(key, _)| LEADING.split(' ').position(|it| it == *key).unwrap_or(usize::MAX));
    }
    entries
}

fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => string(text),
        // The inventory takes a number for one only in this spelling.
        Value::Number(number) if number.is_f64() => format!("{:?}", number.as_f64().unwrap_or_default()),
        _ => value.to_string(),
    }
}

/// Bare only where no reader of YAML would see another type.
fn string(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || "/_".contains(c))
        && boolean(text).is_none()
        && !text.eq_ignore_ascii_case("null");
    let is_address = text.starts_with(|c: char| c.is_ascii_digit()) && text.matches('.').count() == 3;
    if (is_word || is_address) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./@=%+".contains(c)) {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' => quoted.extend(c.escape_default()),
            _ if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{feff}' | '\u{fffd}'..='\u{ffff}') => {
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
