//! The YAML form, where hosts and children are maps, and what `--list` prints, where they are lists.

use anyhow::Result;
use muster_inventory::{
    Position,
    yaml::{Map, Value, Yaml},
};

use super::{
    USE_LIST,
    model::{GroupId, Layer, Model, UNGROUPED, Vars},
    patterns,
    values::{Syntax, unmarked},
};
use crate::{draft::Draft, input::File};

struct Reader<'a> {
    file: &'a File,
    syntax: Syntax,
    model: &'a mut Model,
    draft: &'a mut Draft,
}

pub fn read(file: &File, document: &Yaml, model: &mut Model, draft: &mut Draft) -> Result<()> {
    let mut reader = Reader { file, syntax: Syntax::of(file), model, draft };
    let Some(groups) = reader.map(document, "an inventory")? else { return Ok(()) };
    if let Some(plugin) = document.get("plugin").filter(|plugin| plugin.as_str().is_some()) {
        return Err(file.error(plugin.at, format!("this sets up a plugin, which Muster does not run; {USE_LIST}")));
    }
    for (name, entry) in groups.iter().filter(|(name, _)| &***name != "_meta") {
        reader.group(name, entry.key_at, &entry.value)?;
    }
    document.get("_meta").and_then(|meta| meta.get("hostvars")).map_or(Ok(()), |hosts| reader.host_vars(hosts))
}

impl Reader<'_> {
    fn group(&mut self, name: &str, at: Position, body: &Yaml) -> Result<GroupId> {
        let group = self.model.group(name).map_err(|why| self.file.error(at, why))?;
        if matches!(body.value, Value::List(_)) {
            self.hosts(group, body)?;
            return Ok(group);
        }
        for (key, entry) in self.map(body, &format!("the group `{name}`"))?.into_iter().flatten() {
            match &**key {
                "hosts" => self.hosts(group, &entry.value)?,
                "children" => {
                    for (name, at, body) in self.members(&entry.value)? {
                        let child = self.group(name, at, body)?;
                        self.model.add_child(group, child);
                    }
                }
                "vars" => {
                    for (key, value) in self.vars(&entry.value)? {
                        self.model
                            .set_group_var(group, &key, value)
                            .map_err(|why| self.file.error(entry.key_at, why))?;
                    }
                }
                _ => self.draft.not_carried(format!(
                    "`{key}` of the group `{name}`, since Ansible reads only `hosts`, `children` and `vars` there"
                )),
            }
        }
        Ok(group)
    }

    fn hosts(&mut self, group: GroupId, hosts: &Yaml) -> Result<()> {
        for (pattern, at, vars) in self.members(hosts)? {
            let vars = self.vars(vars)?;
            let added =
                patterns::expand(pattern).and_then(|(names, port)| self.model.add_hosts(names, port, group, vars));
            added.map_err(|why| self.file.error(at, why))?;
        }
        Ok(())
    }

    fn host_vars(&mut self, hosts: &Yaml) -> Result<()> {
        self.model.is_flattened = true;
        for (name, at, vars) in self.members(hosts)? {
            // Older releases leave a host that is directly in `all` out of every list.
            if !self.model.hosts.contains_key(name) {
                let added = self.model.add_hosts(vec![name.to_owned()], None, UNGROUPED, Vars::new());
                added.map_err(|why| self.file.error(at, why))?;
            }
            let layer = Layer::new(self.vars(vars)?);
            self.model.hosts[name].layers.push(layer);
        }
        Ok(())
    }

    /// Names with their bodies, from a map, a list or a single name.
    fn members<'y>(&self, yaml: &'y Yaml) -> Result<Vec<(&'y str, Position, &'y Yaml)>> {
        static NO_BODY: Yaml = Yaml { at: Position::START, value: Value::Null { is_blank: true } };
        let named = |item: &'y Yaml| match unmarked(item) {
            Some(name) => Ok((name, item.at, &NO_BODY)),
            None => {
                Err(self.file.error(item.at, format!("a list holds names, and this is {}; drop the `-`", item.kind())))
            }
        };
        match &yaml.value {
            Value::Null { .. } => Ok(Vec::new()),
            Value::Scalar(..) => Ok(vec![named(yaml)?]),
            Value::List(items) => items.iter().map(named).collect(),
            Value::Map(map) => Ok(map.iter().map(|(name, entry)| (&**name, entry.key_at, &entry.value)).collect()),
        }
    }

    fn vars(&self, yaml: &Yaml) -> Result<Vars> {
        Ok(self.map(yaml, "variables")?.map(|map| self.syntax.vars(map)).unwrap_or_default())
    }

    fn map<'y>(&self, yaml: &'y Yaml, what: &str) -> Result<Option<&'y Map>> {
        if yaml.is_null() || yaml.as_map().is_some() {
            return Ok(yaml.as_map());
        }
        Err(self.file.error(yaml.at, format!("{what} must be a map, and this is {}", yaml.kind())))
    }
}
