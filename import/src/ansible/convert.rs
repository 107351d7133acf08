//! Makes a role of each group and a node of each host.
//!
//! Muster merges maps where Ansible replaces them, and has one order of precedence where Ansible has two. So each
//! node's `config` is the difference between what its roles give it and what Ansible gives the host.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    rc::Rc,
};

use anyhow::Result;
use indexmap::IndexMap;
use muster_inventory::can_be_admin;
use serde_json::{Map, Value, json};

use super::{
    host_names::{self, Named},
    layers::{difference, merge},
    model::{ALL, GroupId, Host, Lineage, Model, UNGROUPED, Vars},
    passwords::Passwords,
};
use crate::{
    draft::Draft,
    folding::Node,
    limits::{MAX_VALUES, result_too_large, weight},
    names::{Unique, identifier, some_of},
};

/// The older name of each wins.
const ADDRESS: [&str; 2] = ["ansible_ssh_host", "ansible_host"];
const PORT: [&str; 2] = ["ansible_ssh_port", "ansible_port"];
const USER: [&str; 2] = ["ansible_ssh_user", "ansible_user"];

struct Converter<'a> {
    model: &'a Model,
    admin: Option<String>,
    /// Each group's role, if it needs one, and that role's body.
    roles: Vec<(Option<String>, Value)>,
    passwords: Passwords,
    addresses: HashSet<IpAddr>,
    lost_nulls: BTreeSet<String>,
    templates: BTreeSet<String>,
}

/// What hosts of the same groups share, so that each costs only as much as it differs.
struct Family {
    roles: Value,
    /// The roles' bodies, merged.
    given: Value,
    /// The groups' variables that `given` does not already have right.
    unsettled: Vars,
    /// Variables that only `given` has.
    unwanted: Vec<String>,
}

pub fn convert(model: &Model, lineages: &[Lineage], draft: &mut Draft) -> Result<()> {
    let hosts = || model.hosts.iter().zip(lineages);
    let named = host_names::name_nodes(&model.hosts.keys().map(String::as_str).collect::<Vec<_>>(), draft);
    let users = hosts().filter_map(|((_, host), lineage)| lookup(model, host, lineage, USER)?.as_str());
    let admin = host_names::commonest(users.filter(|user| can_be_admin(user)));
    match admin {
        Some(user) => draft.set_admin(user, &[]),
        None => {
            draft.note("there is no `admin`, since no host has an `ansible_user` that can be one; add it to log in")
        }
    }
    let is_foreign = |(_, host): &(&String, &Host), lineage: &Lineage| {
        let connection = lookup(model, host, lineage, ["ansible_connection"; 2]).and_then(Value::as_str);
        connection.is_some_and(|name| !["ssh", "smart", "paramiko"].iter().any(|ours| name.contains(ours)))
    };
    let foreign: Vec<_> =
        hosts().filter(|(host, lineage)| is_foreign(host, lineage)).map(|((name, _), _)| name.clone()).collect();
    if !foreign.is_empty() {
        draft.note(format!("these are not reached by SSH; remove any that is no Linux machine: {}", some_of(foreign)));
    }
    let mut converter = Converter {
        model,
        admin: admin.map(String::from),
        roles: Vec::new(),
        passwords: Passwords::default(),
        addresses: HashSet::new(),
        lost_nulls: BTreeSet::new(),
        templates: BTreeSet::new(),
    };
    converter.make_roles(draft);

    let mut families = IndexMap::<_, Vec<_>>::new();
    hosts().zip(named).for_each(|((host, lineage), named)| families.entry(lineage).or_default().push((host, named)));
    let mut values = 0;
    for (lineage, hosts) in families {
        let (family, mut entries) = (converter.family(lineage), HashMap::new());
        for ((host_name, host), named) in hosts {
            let mut own = host.own_vars();
            let ip = converter.take_address(host_name, &named, lookup(model, host, lineage, ADDRESS), &mut own);
            converter.passwords.take_from(&mut own.clone(), &named.name);
            let entry = entries.entry((own, ip.is_some())).or_insert_with_key(|(own, has_ip)| {
                let entry = converter.entry(&family, own, *has_ip);
                values += weight(&entry);
                Rc::new(entry)
            });
            if values > MAX_VALUES {
                return Err(result_too_large());
            }
            draft.nodes.push(Node { name: named.name, ip, entry: entry.clone() });
        }
    }
    converter.report(draft);
    Ok(())
}

/// One of a host's variables, without gathering them all.
fn lookup<'a>(model: &'a Model, host: &'a Host, lineage: &[GroupId], names: [&str; 2]) -> Option<&'a Value> {
    let groups = model.group_layers(lineage);
    names.into_iter().find_map(|name| {
        let own = host.layers.iter().rev().map(|layer| &layer.vars);
        own.chain(groups.iter().rev().copied()).find_map(|vars| vars.get(name))
    })
}

impl Converter<'_> {
    fn make_roles(&mut self, draft: &mut Draft) {
        let groups = &self.model.groups;
        let mut taken = Unique::default();
        let is_usable = |name: &str| name == identifier(name) && name != "_meta";
        groups.keys().filter(|name| is_usable(name)).for_each(|name| drop(taken.claim(name)));
        taken.claim("_meta");
        for (id, (name, group)) in groups.iter().enumerate() {
            let mut vars = group.vars.clone();
            vars.retain(|key, _| !groups[ALL].file_vars.iter().any(|vars| vars.contains_key(key)));
            vars.extend(group.file_vars.iter().flat_map(Clone::clone));
            self.passwords.take_from(&mut vars, &format!("the group {name}"));
            let mut body = self.body(vars);
            prune(&mut body);
            let is_empty = body == json!({});
            let is_needed = id != ALL && !(id == UNGROUPED && is_empty);
            let role = is_needed.then(|| if is_usable(name) { name.clone() } else { taken.claim(&identifier(name)) });
            if let Some(role) = &role {
                *draft.role(role) = if is_empty { Value::Null } else { body.clone() };
                if role != name {
                    draft.note(format!("group renamed: {name} to {role}"));
                }
            }
            self.roles.push((role, body));
        }
        let everyone = &self.roles[ALL].1;
        if let Some(vars) = everyone.get("vars") {
            draft.top["vars"] = vars.clone();
        }
        if let Some(ssh) = everyone.get("ssh") {
            draft.role("all")["ssh"] = ssh.clone();
        }
    }

    /// An address becomes the node's `ip`, unless another node has it. Anything else stays a variable.
    fn take_address(&mut self, host: &str, named: &Named, address: Option<&Value>, own: &mut Vars) -> Option<IpAddr> {
        let ip = address.map_or(Some(host), Value::as_str).and_then(|text| {
            let ip = text.parse::<IpAddr>().ok().filter(|ip| ip.to_string() == text)?;
            let is_usable = !ip.is_unspecified() && !ip.is_multicast() && !ip.is_loopback() && ip == ip.to_canonical();
            (is_usable && self.addresses.insert(ip)).then_some(ip)
        });
        match ip {
            Some(ip) if own.get("ansible_host") == Some(&ip.to_string().into()) && !own.contains_key(ADDRESS[0]) => {
                // Removing it would let a group's address show through. `entry` drops the null.
                own.insert("ansible_host".into(), Value::Null);
            }
            None if named.is_renamed && address.is_none() => drop(own.insert("ansible_host".into(), host.into())),
            _ => {}
        }
        ip
    }

    fn family(&mut self, lineage: &[GroupId]) -> Family {
        let mut given = self.roles[ALL].1.clone();
        lineage.iter().skip(1).for_each(|group| merge(&mut given, &self.roles[*group].1));
        let mut unsettled = self.model.inherited_vars(lineage);
        Passwords::default().take_from(&mut unsettled, "");
        self.find_templates(&unsettled);
        let extra =
            given["vars"].as_object().into_iter().flat_map(Map::keys).filter(|key| !unsettled.contains_key(*key));
        let unwanted = extra.cloned().collect();
        unsettled.retain(|key, value| PORT.contains(&key.as_str()) || given["vars"].get(key) != Some(value));
        let roles = lineage.iter().filter_map(|group| self.roles[*group].0.as_deref()).collect();
        Family { roles, given, unsettled, unwanted }
    }

    fn entry(&mut self, family: &Family, own: &Vars, has_ip: bool) -> Value {
        let mut wanted = family.unsettled.clone();
        wanted.extend(own.clone());
        let keys = wanted.keys().chain(&family.unwanted);
        let given: Vars = keys.filter_map(|key| Some((key.clone(), family.given["vars"].get(key)?.clone()))).collect();
        let given = json!({"vars": given, "ssh": family.given["ssh"]});
        if has_ip && wanted.get("ansible_host") == Some(&Value::Null) {
            wanted.remove("ansible_host");
        }
        Passwords::default().take_from(&mut wanted, "");
        self.find_templates(&wanted);

        let wanted = self.body(wanted);
        let mut config = difference(Some(&given), &wanted, "", &mut self.lost_nulls).unwrap_or_else(|| json!({}));
        prune(&mut config);
        let mut entry = json!({"roles": family.roles, "config": config});
        prune(&mut entry);
        entry
    }

    fn find_templates(&mut self, vars: &Vars) {
        self.templates.extend(vars.iter().filter(|(_, value)| has_template(value)).map(|(key, _)| key.clone()));
    }

    /// Variables as the keys of a role. What `export ansible` gives back by itself is left out.
    fn body(&self, mut vars: Vars) -> Value {
        let port = PORT.iter().find_map(|name| vars.get(*name));
        let port = port.and_then(|port| port.as_u64().or_else(|| port.as_str()?.parse().ok()));
        let port = port.filter(|port| (1..=65_535).contains(port));
        let implied = [("ansible_port", port.map(Value::from)), ("ansible_user", self.admin.clone().map(Value::from))];
        vars.retain(|key, value| !implied.iter().any(|(name, it)| name == key && it.as_ref() == Some(value)));
        json!({"vars": vars, "ssh": Map::from_iter(port.map(|port| ("port".into(), port.into())))})
    }

    fn report(self, draft: &mut Draft) {
        self.passwords.declare(draft);
        if !self.lost_nulls.is_empty() {
            draft
                .not_carried(format!("null values, since a role's null removes its key: {}", some_of(self.lost_nulls)));
        }
        if let Some(name) = [ADDRESS, PORT, USER].concat().into_iter().find(|name| self.templates.contains(*name)) {
            draft.note(format!(
                "`{name}` is a template, so Ansible cannot connect through an export until you replace it"
            ));
        }
        if !self.templates.is_empty() {
            draft.note(format!("templates are kept as text, and are not rendered: {}", some_of(self.templates)));
        }
    }
}

/// Drops a map's empty maps and lists, but none that lie deeper.
fn prune(map: &mut Value) {
    if let Value::Object(map) = map {
        map.retain(|_, value| *value != json!({}) && *value != json!([]));
    }
}

fn has_template(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("{{") || text.contains("{%"),
        Value::Array(items) => items.iter().any(has_template),
        Value::Object(map) => map.values().any(has_template),
        _ => false,
    }
}
