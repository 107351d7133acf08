//! `cloud_config`: the site's own settings for cloud-init, which must leave Muster's in force.

use crate::{
    reader::{Literal, Read, items},
    user_data::{JOINED_LISTS, OWN_KEYS, is_own_file},
    yaml::{Value, Yaml},
};

pub fn read(r: &Literal<'_>, yaml: &Yaml, top: &Yaml) -> Option<Yaml> {
    for (key, at, value) in r.entries(Some(yaml), "a cloud-config") {
        if let Some((_, own)) = OWN_KEYS.iter().find(|(own, _)| *own == key) {
            let as_flag = |yaml: &Yaml| yaml.to_json().as_bool().map(|flag| flag.to_string());
            if as_flag(value).as_deref() != Some(own) {
                r.report(at, format!("Muster's user data sets `{key}`; remove it here"));
            }
        } else if JOINED_LISTS.contains(&key) && !matches!(value.value, Value::List(_) | Value::Null { .. }) {
            r.report(value.at, format!("`{key}` must be a list, so that Muster can add to it"));
        }
    }
    for path in items(yaml.get("write_files")).iter().filter_map(|file| file.get("path")) {
        if let Some(text) = path.as_str().filter(|path| is_own_file(path)) {
            r.report(path.at, format!("Muster's user data writes {text}"));
        }
    }
    let admin = top.get("admin").and_then(|admin| admin.get("user")?.as_str());
    for name in items(yaml.get("users")).iter().map(|user| user.get("name").unwrap_or(user)) {
        if let Some(admin) = admin.filter(|admin| name.as_str() == Some(admin)) {
            r.report(name.at, format!("{admin} is the `admin` account, which is set up there"));
        }
    }
    yaml.as_map().is_some_and(|map| !map.is_empty()).then(|| yaml.clone())
}
