//! Turns YAML values into typed ones. A bad value is reported and read as `None`, so that reading goes on.

use std::{borrow::Cow, cell::RefCell, collections::BTreeMap, fmt::Display, net::IpAddr, str::FromStr, time::Duration};

use ipnet::IpNet;
use muster_proto::Mode;

use crate::{
    edition::Edition,
    file_names::FileNames,
    keys::Keys,
    problem::{Findings, Position},
    spelling,
    yaml::{self, Style, Value, Yaml},
};

pub trait Read {
    fn report(&self, at: Position, message: String);

    fn edition(&self) -> Edition;

    /// The text that a scalar stands for.
    fn expand<'y>(&self, yaml: &'y Yaml, text: &'y str) -> Option<Cow<'y, str>>;

    /// Whether a missing key is an error here. Another role may yet supply it.
    fn is_complete(&self) -> bool {
        true
    }

    fn fail<T>(&self, at: Position, message: impl Into<String>) -> Option<T> {
        self.report(at, message.into());
        None
    }

    fn refuse_as_map(&self, yaml: &Yaml, of: &str) {
        self.report(yaml.at, not_a_map(yaml, of));
    }

    fn entries<'y>(&self, yaml: Option<&'y Yaml>, of: &str) -> impl Iterator<Item = (&'y str, Position, &'y Yaml)> {
        if let Some(yaml) = yaml.filter(|yaml| !yaml.is_null() && yaml.as_map().is_none()) {
            self.refuse_as_map(yaml, of);
        }
        yaml.and_then(Yaml::as_map).into_iter().flatten().map(|(key, entry)| (&**key, entry.key_at, &entry.value))
    }

    /// Checks a map's keys. Null reads as an empty map.
    fn fields<'y>(&self, yaml: &'y Yaml, keys: &Keys) -> Option<&'y Yaml> {
        for (key, at, value) in self.entries(Some(yaml), keys.of).filter(|(key, ..)| keys.get(key).is_none()) {
            let known = keys.names();
            // In `{options: rw,hard}`, a comma starts the next key.
            let is_split =
                value.is_null() && yaml.at.line == at.line && spelling::hint(key, known.iter().copied()).is_empty();
            let hint =
                if is_split { "; put a value that holds commas in quotes".into() } else { hint_or_list(key, &known) };
            self.report(at, format!("unknown key `{key}` in {}{hint}", keys.of));
        }
        (yaml.is_null() || yaml.as_map().is_some()).then_some(yaml)
    }

    fn required<'y>(&self, map: &'y Yaml, key: &str, of: &str) -> Option<&'y Yaml> {
        // A misspelling of the key has been reported already.
        let misspelt = || map.as_map().into_iter().flatten().any(|(typed, _)| &**typed != key && is_near(typed, key));
        if map.get(key).is_none() && self.is_complete() && !misspelt() {
            self.report(map.at, format!("{of} needs `{key}`"));
        }
        map.get(key)
    }

    fn text<'y>(&self, yaml: &'y Yaml) -> Option<Cow<'y, str>> {
        match yaml.as_str() {
            Some(text) => self.expand(yaml, text),
            None => self.fail(yaml.at, format!("expected a single value, and this is {}", yaml.kind())),
        }
    }

    fn parse_text<T: FromStr<Err: Display>>(&self, at: Position, text: &str) -> Option<T> {
        text.parse().map_err(|error: T::Err| self.report(at, error.to_string())).ok()
    }

    fn parse<T: FromStr<Err: Display>>(&self, yaml: &Yaml) -> Option<T> {
        self.parse_text(yaml.at, &self.text(yaml)?)
    }

    /// Converts a value, or says what was expected in its place.
    fn expect<T>(&self, yaml: &Yaml, expected: &str, convert: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.text(yaml)?;
        convert(&text).or_else(|| self.fail(yaml.at, format!("expected {expected}, and this is {text:?}")))
    }

    /// A single value reads as a list of one.
    fn list<'y, T>(&self, yaml: Option<&'y Yaml>, read: impl FnMut(&'y Yaml) -> Option<T>) -> Vec<T> {
        items(yaml).iter().filter_map(read).collect()
    }

    fn non_empty_list<'y, T>(&self, yaml: Option<&'y Yaml>, read: impl FnMut(&'y Yaml) -> Option<T>) -> Vec<T> {
        if let Some(yaml) = yaml.filter(|_| items(yaml).is_empty()) {
            self.report(yaml.at, "this list needs at least one entry".into());
        }
        self.list(yaml, read)
    }

    fn flag(&self, yaml: Option<&Yaml>, default: bool) -> bool {
        yaml.and_then(|yaml| self.expect(yaml, "true or false", yaml::boolean)).unwrap_or(default)
    }

    fn choice<T: Copy>(&self, yaml: &Yaml, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(yaml)?;
        if let Some((_, choice)) = choices.iter().find(|(word, _)| *word == text) {
            return Some(*choice);
        }
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.fail(yaml.at, format!("unknown value `{text}`{}", hint_or_list(&text, &words)))
    }

    fn number(&self, yaml: &Yaml, least: usize, most: usize) -> Option<usize> {
        let in_range = |text: &str| text.parse().ok().filter(|number| (least..=most).contains(number));
        self.expect(yaml, &format!("a whole number from {least} to {most}"), in_range)
    }

    fn duration(&self, yaml: &Yaml) -> Option<Duration> {
        self.expect(yaml, "a duration such as `90s`, `15m` or `7d`", parse_duration)
    }

    fn address(&self, yaml: &Yaml) -> Option<IpAddr> {
        self.expect(yaml, "an IP address", |text| text.parse().ok().map(|ip: IpAddr| ip.to_canonical()))
    }

    /// A network's name, a CIDR, one address, or `anywhere`.
    fn networks(&self, at: Position, text: &str, named: &BTreeMap<String, Vec<IpNet>>) -> Option<Vec<IpNet>> {
        if text == "anywhere" {
            return Some(["0.0.0.0/0", "::/0"].iter().filter_map(|all| all.parse().ok()).collect());
        }
        if let Some(networks) = named.get(text) {
            return Some(networks.clone());
        }
        match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) if network == network.trunc() => Some(vec![network]),
            Ok(network) => self.fail(at, format!("{text} has host bits set; did you mean `{}`?", network.trunc())),
            Err(_) => {
                let hint = spelling::hint(text, named.keys().map(String::as_str).chain(["anywhere"]));
                self.fail(at, format!("`{text}` is not a network's name, a CIDR or an address{hint}"))
            }
        }
    }

    fn network_list(&self, yaml: &Yaml, named: &BTreeMap<String, Vec<IpNet>>) -> Vec<IpNet> {
        self.non_empty_list(Some(yaml), |item| self.networks(item.at, &self.text(item)?, named)).concat()
    }

    fn mode(&self, yaml: &Yaml) -> Option<Mode> {
        match &yaml.value {
            // Some tools have already turned 0400 into 256 by now, and others have not.
            Value::Scalar(text, Style::Bare | Style::Given { is_number: true })
                if !text.starts_with('0') && text.parse::<u32>().is_ok() =>
            {
                self.fail(
                    yaml.at,
                    format!("the bare number {text} may be octal or decimal; if it is octal, write \"{text}\""),
                )
            }
            _ => self.parse(yaml),
        }
    }
}

pub fn not_a_map(yaml: &Yaml, of: &str) -> String {
    format!("{of} must be a map, and this is {}", yaml.kind())
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero() && *duration <= CENTURY)
}

pub fn items(yaml: Option<&Yaml>) -> &[Yaml] {
    match yaml {
        None | Some(Yaml { value: Value::Null { .. }, .. }) => &[],
        Some(Yaml { value: Value::List(items), .. }) => items,
        Some(single) => std::slice::from_ref(single),
    }
}

fn is_near(typed: &str, key: &str) -> bool {
    typed.len() <= 64 && strsim::osa_distance(typed, key) <= key.len() / 4
}

/// Words from other tools whose nearest spelling here means something else: what was typed, that spelling, and advice.
const FALSE_FRIENDS: [(&str, &str, &str); 7] = [
    ("cifs", "nfs", "write `smb`"),
    ("raid1", "raid0", "Muster makes no mirrors"),
    ("raid10", "raid0", "Muster makes no mirrors"),
    ("raid5", "raid0", "Muster makes no parity arrays"),
    ("raid6", "raid0", "Muster makes no parity arrays"),
    ("gid", "uid", "name the user's primary `group`"),
    ("no_root_squash", "root_squash", "write `root_squash: false`"),
];

fn hint_or_list(typed: &str, words: &[&str]) -> String {
    if let Some((.., advice)) = FALSE_FRIENDS.iter().find(|(word, near, _)| *word == typed && words.contains(near)) {
        return format!("; {advice}");
    }
    let hint = spelling::hint(typed, words.iter().copied());
    if hint.is_empty() { format!("; expected `{}`", words.join("`, `")) } else { hint }
}

/// Reads the parts of an inventory in which templates mean nothing.
pub struct Literal<'a> {
    pub findings: RefCell<&'a mut Findings>,
    pub edition: Edition,
    pub file_names: &'a FileNames,
}

impl Read for Literal<'_> {
    fn report(&self, at: Position, message: String) {
        self.findings.borrow_mut().add(at, message);
    }

    fn edition(&self) -> Edition {
        self.edition
    }

    fn expand<'y>(&self, yaml: &'y Yaml, text: &'y str) -> Option<Cow<'y, str>> {
        if text.contains("{{") {
            return self.fail(yaml.at, "a template can stand only in a role, or in a node's `config`");
        }
        Some(text.into())
    }
}
