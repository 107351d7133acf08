//! `roles`: their bodies, and the merging of them for each kind of node.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Display,
    str::FromStr,
    sync::Arc,
};

use muster_proto::{AbsolutePath, UnitName};

use crate::{
    keys::Shape,
    merge::merge,
    model::{Node, Profile, Role},
    problem::Position,
    reader::{Literal, Read, items},
    role::ROLE,
    spelling,
    template::{Templates, is_template},
    yaml::{Entry, Map, Yaml},
};

pub fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

pub struct Roles {
    bodies: BTreeMap<String, Yaml>,
    /// The inventory's `vars`, as a role that has nothing else.
    vars: Yaml,
    templates: Templates,
    plain_profiles: HashMap<Vec<String>, Arc<Profile>>,
    profiles_made: usize,
}

impl Roles {
    pub fn read(r: &Literal<'_>, top: &Yaml) -> Self {
        let mut templates = Templates::default();
        let mut bodies = BTreeMap::from([("all".to_owned(), Yaml::map(Position::START, Map::new()))]);
        for (name, at, body) in r.entries(top.get("roles"), "`roles`") {
            if !is_identifier(name) {
                r.report(at, format!("`{name}` cannot name a role: use letters, digits, `-` and `_`"));
            }
            bodies.insert(name.to_owned(), prepare(r, body, &mut templates));
        }
        let vars = top.get("vars").map(|vars| ("vars".into(), Entry { key_at: vars.at, value: vars.clone() }));
        r.entries(top.get("vars"), "`vars`").for_each(drop);
        let vars = Yaml::map(top.at, vars.into_iter().collect());
        Self { bodies, vars, templates, plain_profiles: HashMap::new(), profiles_made: 0 }
    }

    /// Merges the `roles` and `config` of an entry of `nodes` or `pools`.
    pub fn profile(&mut self, r: &Literal<'_>, entry: &Yaml) -> Arc<Profile> {
        let mut roles: Vec<String> = Vec::new();
        r.list(entry.get("roles"), |item| {
            let role = r.text(item)?.into_owned();
            if !self.bodies.contains_key(&role) {
                let hint = spelling::hint(&role, self.bodies.keys().map(String::as_str));
                let advice = if hint.is_empty() { "; add it to `roles`, where it may have no body" } else { &hint };
                return r.fail(item.at, format!("unknown role `{role}`{advice}"));
            }
            if roles.contains(&role) {
                return r.fail(item.at, format!("role `{role}` is listed twice"));
            }
            roles.extend((role != "all").then_some(role));
            Some(())
        });
        let plain = match self.plain_profiles.get(&roles) {
            Some(profile) => profile.clone(),
            None => {
                let named = ["all"].into_iter().chain(roles.iter().map(String::as_str));
                let bodies = named.map(|role| (format!("role {role}"), self.bodies[role].clone()));
                let layers: Vec<_> = [("vars".to_owned(), self.vars.clone())].into_iter().chain(bodies).collect();
                let config = layers[1..].iter().fold(self.vars.clone(), |under, (_, over)| merge(Some(&under), over));
                let profile = self.new_profile(roles.clone(), config, layers);
                self.plain_profiles.insert(roles, profile.clone());
                profile
            }
        };
        let Some(own) = entry.get("config") else { return plain };
        let own = prepare(r, own, &mut self.templates);
        let config = merge(Some(&plain.config), &own);
        let layers = plain.layers.iter().cloned().chain([("config".to_owned(), own)]).collect();
        self.new_profile(plain.roles.clone(), config, layers)
    }

    fn new_profile(&mut self, roles: Vec<String>, config: Yaml, layers: Vec<(String, Yaml)>) -> Arc<Profile> {
        self.profiles_made += 1;
        Arc::new(Profile { id: self.profiles_made, roles, config, layers })
    }

    pub fn finish(self, nodes: &[Node]) -> (BTreeMap<String, Role>, Templates) {
        let mut roles: BTreeMap<_, _> =
            self.bodies.into_iter().map(|(name, body)| (name, Role { body, members: Vec::new() })).collect();
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.pool.is_none()) {
            for name in node.roles().iter().map(String::as_str).chain(["all"]) {
                if let Some(role) = roles.get_mut(name) {
                    role.members.push(index);
                }
            }
        }
        (roles, self.templates)
    }
}

/// The roles that any `ssh.trust_hosts` names. A template there may come to name any.
pub fn trusted(nodes: &[Node]) -> BTreeSet<String> {
    let lists = nodes.iter().filter_map(|node| node.profile.config.get("ssh")?.get("trust_hosts"));
    let texts: BTreeSet<_> = lists.flat_map(|list| items(Some(list))).filter_map(Yaml::as_str).collect();
    texts
        .into_iter()
        .map(|text| if is_template(text) { "all" } else { text.trim_start_matches('@') }.to_owned())
        .collect()
}

/// Compiles a body's templates, and gives each path and unit one spelling so that `/srv/a/` and `/srv/a` merge.
fn prepare(r: &Literal<'_>, body: &Yaml, templates: &mut Templates) -> Yaml {
    let mut prepared = Map::new();
    for (key, key_at, value) in r.entries(Some(body), "a role") {
        if key != "vars" {
            templates.compile_all(value);
        }
        let value = match ROLE.get(key).map(|key| &key.shape) {
            _ if value.as_map().is_none() => value.clone(),
            Some(Shape::ByPath(_)) => with_normal_keys::<AbsolutePath>(r, value),
            Some(Shape::ByUnit(_)) => with_normal_keys::<UnitName>(r, value),
            _ => value.clone(),
        };
        prepared.insert(key.into(), Entry { key_at, value });
    }
    Yaml::map(body.at, prepared)
}

fn with_normal_keys<K: FromStr<Err: Display> + Display>(r: &Literal<'_>, items: &Yaml) -> Yaml {
    let mut normal = Map::new();
    for (key, key_at, value) in r.entries(Some(items), "this") {
        if key.contains("{{") {
            r.report(key_at, "a template can stand in a value, but not in a key".into());
        } else if let Some(name) = r.parse_text::<K>(key_at, key)
            && let Some(first) = normal.insert(name.to_string().into(), Entry { key_at, value: value.clone() })
        {
            r.report(key_at, format!("`{name}` is already set on line {}", first.key_at.line));
        }
    }
    Yaml::map(items.at, normal)
}
