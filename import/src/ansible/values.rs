//! Values with the types that Ansible's YAML 1.1 gives them: `0644` is 420, `1.10` is 1.1 and `1:30` is 90.

use muster_inventory::yaml::{self, Map, Style, Yaml};
use serde_json::Value;

use super::model::Vars;
use crate::input::File;

/// How encrypted text starts.
pub const VAULT: &str = "$ANSIBLE_VAULT;";

/// Ansible tries JSON first, whatever the file is called. The two differ on `1e3`.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Yaml,
}

impl Syntax {
    pub fn of(file: &File) -> Self {
        if serde_json::from_str::<serde::de::IgnoredAny>(&file.text).is_ok() { Self::Json } else { Self::Yaml }
    }

    pub fn vars(self, map: &Map) -> Vars {
        map.iter().map(|(key, entry)| (key.to_string(), self.value(&entry.value))).collect()
    }

    fn value(self, yaml: &Yaml) -> Value {
        match &yaml.value {
            yaml::Value::Null { .. } => Value::Null,
            yaml::Value::Scalar(text, Style::Bare) => self.typed(text).unwrap_or_else(|| (**text).into()),
            yaml::Value::Scalar(text, _) => (**text).into(),
            yaml::Value::List(items) => items.iter().map(|item| self.value(item)).collect(),
            yaml::Value::Map(map) => unmarked(yaml).map_or_else(|| self.vars(map).into(), Value::from),
        }
    }

    fn typed(self, text: &str) -> Option<Value> {
        if let Some(flag) = yaml::boolean(text) {
            return Some(flag.into());
        }
        let float = match self {
            Self::Json => text.parse().ok().filter(|_| text.contains(['.', 'e', 'E'])),
            Self::Yaml => float(text),
        };
        float.filter(|number| number.is_finite()).map(Value::from).or_else(|| integer(text).map(Value::from))
    }
}

/// Text, also where `--list` has wrapped it in a map.
pub fn unmarked(yaml: &Yaml) -> Option<&str> {
    yaml.get("__ansible_unsafe").or_else(|| yaml.get("__ansible_vault")).unwrap_or(yaml).as_str()
}

fn split_sign(text: &str) -> (i8, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

fn digits(text: &str, radix: u32) -> Option<i64> {
    let is_digits = text.chars().all(|c| c.is_digit(radix) || c == '_');
    i64::from_str_radix(&text.replace('_', ""), radix).ok().filter(|_| is_digits)
}

fn base_60(text: &str) -> Option<i64> {
    let mut parts = text.split(':');
    let first = digits(parts.next().filter(|first| !first.starts_with('_'))?, 10)?;
    parts.try_fold(first, |sum, part| {
        let part = digits(part, 10).filter(|number| *number < 60 && part.len() <= 2 && !part.contains('_'))?;
        sum.checked_mul(60)?.checked_add(part)
    })
}

fn integer(text: &str) -> Option<i64> {
    let (sign, text) = split_sign(text);
    let magnitude = match text.get(..2) {
        Some("0x") => digits(&text[2..], 16),
        Some("0b") => digits(&text[2..], 2),
        _ if text.starts_with('0') => digits(text, 8),
        _ => base_60(text),
    };
    Some(i64::from(sign) * magnitude?)
}

/// It needs a point, and its exponent needs a sign.
fn float(text: &str) -> Option<f64> {
    let (sign, unsigned) = split_sign(text);
    let (whole, rest) = unsigned.split_once('.')?;
    let (fraction, exponent) = rest.split_once(['e', 'E']).unwrap_or((rest, "+0"));
    let is_digits = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '_');
    let starts_right = if whole.is_empty() {
        text == unsigned && rest.starts_with(|c: char| c.is_ascii_digit())
    } else {
        !whole.starts_with('_')
    };
    if !starts_right || !is_digits(fraction) || !exponent.starts_with(['+', '-']) || exponent.contains('_') {
        return None;
    }
    let whole =
        if is_digits(whole) { whole.to_owned() } else { base_60(whole).filter(|_| fraction == rest)?.to_string() };
    Some(f64::from(sign) * format!("0{whole}.{fraction}e{exponent}").replace('_', "").parse::<f64>().ok()?)
}
