//! Takes passwords out of variables, which an inventory stores and exports in the clear.

use indexmap::IndexMap;
use serde_json::Value;

use super::{model::Vars, values::VAULT};
use crate::{
    draft::Draft,
    names::{Unique, identifier, some_of},
};

/// Anywhere in a name.
const TELLING: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "activationkey",
    "webhook",
    "_vault_",
];
/// As its last words.
const TELLING_ENDS: [&str; 13] = [
    "activation_key",
    "pass",
    "pw",
    "pwd",
    "rootpw",
    "bindpw",
    "psk",
    "authtok",
    "api_key",
    "access_key",
    "private_key",
    "munge_key",
    "account_key",
];
/// Last words of a name that is only about a password.
const HARMLESS_ENDS: [&str; 23] = [
    "checksum",
    "sha256",
    "addr",
    "port",
    "version",
    "file",
    "path",
    "dir",
    "name",
    "user",
    "url",
    "length",
    "len",
    "days",
    "age",
    "policy",
    "auth",
    "authentication",
    "ttl",
    "timeout",
    "type",
    "method",
    "enabled",
];

#[derive(Default)]
pub struct Passwords {
    /// Who has each, by its variable and its value.
    holders: IndexMap<(String, Value), Vec<String>>,
}

impl Passwords {
    pub fn take_from(&mut self, vars: &mut Vars, holder: &str) {
        self.take_below(vars, "", holder);
    }

    fn take_below(&mut self, vars: &mut Vars, path: &str, holder: &str) {
        vars.retain(|key, value| !self.take(value, is_password_name(key), &format!("{path}{key}"), holder));
    }

    /// Says whether the whole value must go.
    fn take(&mut self, value: &mut Value, is_named: bool, path: &str, holder: &str) -> bool {
        if is_named && holds_data(value) || value.as_str().is_some_and(is_password_text) {
            self.holders.entry((path.to_owned(), value.take())).or_default().push(holder.to_owned());
            return true;
        }
        match value {
            Value::Object(map) => self.take_below(map, &format!("{path}."), holder),
            Value::Array(items) => items.retain_mut(|item| !self.take(item, false, path, holder)),
            _ => {}
        }
        false
    }

    pub fn declare(self, draft: &mut Draft) {
        let mut names = Unique::default();
        for ((path, _), holders) in self.holders {
            let name: String = identifier(&path).trim_start_matches('-').chars().take(100).collect();
            draft.secret_to_set(&names.claim(&identifier(&name)), &format!("`{path}` of {}", some_of(holders)));
        }
    }
}

fn is_password_name(key: &str) -> bool {
    // Slurm's `StoragePass` is two words.
    let starts_word = |at: usize| key[..at].ends_with(|c: char| c.is_ascii_lowercase());
    let parted =
        key.char_indices().flat_map(|(at, c)| [(c.is_ascii_uppercase() && starts_word(at)).then_some('_'), Some(c)]);
    [key.to_owned(), parted.flatten().collect()].iter().any(|key| is_password_phrase(key))
}

fn is_password_phrase(key: &str) -> bool {
    let key = format!("_{}", key.to_ascii_lowercase().replace(['-', '.'], "_"));
    let ends_with =
        |words: &[&str]| words.iter().any(|it| key.strip_suffix(it).is_some_and(|rest| rest.ends_with('_')));
    ends_with(&TELLING_ENDS) || TELLING.iter().any(|word| key.contains(word)) && !ends_with(&HARMLESS_ENDS)
}

/// A switch is no password, nor is a small number such as fstab's `pass`, nor a bare reference to another variable.
fn holds_data(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::Number(number) => number.as_u64().is_some_and(|number| number >= 1000),
        Value::String(text) => {
            let inside = text.strip_prefix("{{").and_then(|text| text.strip_suffix("}}")).map(str::trim);
            let is_reference =
                inside.is_some_and(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)));
            let is_switch = ["", "yes", "no", "true", "false", "on", "off"].contains(&&*text.to_lowercase());
            !is_reference && !is_switch && !is_file_name(text)
        }
        Value::Array(items) => items.iter().any(holds_data),
        Value::Object(map) => map.values().any(holds_data),
    }
}

/// Such as `files/munge.key`. A random password can have a slash, but hardly a file's ending as well.
fn is_file_name(text: &str) -> bool {
    let endings = [".key", ".pem", ".crt", ".keytab", ".txt", ".json", ".yml", ".yaml", ".conf", ".j2"];
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-~{} ".contains(c));
    let is_absolute =
        ["/etc/", "/root/", "/home/", "/opt/", "/srv/", "/var/", "~/"].iter().any(|start| text.starts_with(start));
    is_plain && (is_absolute || text.contains('/') && endings.iter().any(|ending| text.ends_with(ending)))
}

/// Encrypted text, a private key, a password's hash, or a URL or options with a password in them.
fn is_password_text(text: &str) -> bool {
    let has_login = |rest: &str| {
        let authority = rest.split(['/', ' ']).next().and_then(|authority| authority.rsplit_once('@'));
        authority.is_some_and(|(login, _)| login.contains(':') && !login.contains("{{"))
    };
    [VAULT, "$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "$y$", "{SSHA}"].iter().any(|start| text.starts_with(start))
        || text.contains("PRIVATE KEY-----")
        || ["password=", "storagepass=", "hooks.slack.com/"].iter().any(|sign| text.to_ascii_lowercase().contains(sign))
        || text.split("://").skip(1).any(has_login)
}
