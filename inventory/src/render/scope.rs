//! What a template sees: `node`, `cluster`, `vars` and `roles`. Nothing is copied until it is read.

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use minijinja::{
    Value,
    value::{Enumerator, Object, ObjectRepr},
};
use muster_proto::{NodeName, lock};

use crate::{
    Inventory, KnownNodes,
    known_nodes::RolesWithRevoked,
    memo::{Input, Reads, VarPath},
    spelling,
    yaml::{self, Untyped, Yaml},
};

/// Stands in for an address that is not known yet, so that the rest of the template is still checked.
const STAND_IN_ADDRESS: &str = "192.0.2.0";

#[derive(Clone)]
pub struct Scope {
    pub inventory: Inventory,
    pub known_nodes: Arc<KnownNodes>,
    pub with_revoked: Arc<RolesWithRevoked>,
    /// The index of the node that is being rendered.
    pub node: usize,
}

/// Watches what one rendering reads.
pub struct Probe {
    pub scope: Scope,
    reads: Mutex<Reads>,
    waits_for: OnceLock<NodeName>,
    left_out: OnceLock<NodeName>,
    reads_known_nodes: AtomicBool,
    last_miss: Mutex<Option<(View, String)>>,
    last_null: Mutex<Option<String>>,
}

impl Scope {
    pub fn into_context(self) -> (Value, Arc<Probe>) {
        let probe = Probe {
            scope: self,
            reads: Mutex::default(),
            waits_for: OnceLock::new(),
            left_out: OnceLock::new(),
            reads_known_nodes: false.into(),
            last_miss: Mutex::default(),
            last_null: Mutex::default(),
        };
        let probe = Arc::new(probe);
        (probe.show(View::Top), probe)
    }
}

#[derive(Debug, Clone)]
enum View {
    Top,
    Cluster,
    /// The node that is being rendered, as `node`.
    Own,
    /// A member of a role.
    Node(usize),
    Roles,
    Members(String),
    /// Its name in messages, and its path unless a list holds it.
    Data(String, Option<VarPath>, Yaml),
}

impl Probe {
    pub fn reads(&self) -> Reads {
        lock(&self.reads).clone()
    }

    fn note(&self, input: impl FnOnce() -> Input) {
        let mut reads = lock(&self.reads);
        if !reads.is_personal {
            reads.inputs.insert(input());
        }
    }

    fn note_personal(&self) {
        lock(&self.reads).is_personal = true;
    }

    pub fn waits_for(&self) -> Option<NodeName> {
        self.waits_for.get().cloned()
    }

    /// A revoked node that a role which was read would have listed.
    pub fn left_out(&self) -> Option<NodeName> {
        self.left_out.get().cloned()
    }

    pub fn reads_known_nodes(&self) -> bool {
        self.reads_known_nodes.load(Ordering::Relaxed)
    }

    /// The path of the variable with no value that was read last.
    pub fn last_null(&self) -> Option<String> {
        lock(&self.last_null).clone()
    }

    pub fn explain_undefined(&self) -> Option<String> {
        let (view, key) = lock(&self.last_miss).take()?;
        let keys = self.keys(&view);
        let hint = spelling::hint(&key, keys.iter().map(String::as_str));
        Some(match view {
            View::Top => format!("`{key}` is undefined: a template sees `node`, `cluster`, `vars` and `roles`{hint}"),
            View::Cluster => format!("`cluster.{key}` is undefined{hint}"),
            View::Own | View::Node(_) if key == "public_ip" => {
                "this template reads a `public_ip` that is not declared".into()
            }
            View::Own | View::Node(_) => format!("a node has no `{key}`{hint}"),
            View::Roles => format!("unknown role `{key}`{hint}"),
            View::Members(role) => {
                format!("`roles.{role}` is a list of {} named nodes, and has no `{key}`", self.members(&role).len())
            }
            View::Data(path, ..) => format!("`{path}.{key}` is undefined{hint}"),
        })
    }

    fn show(self: &Arc<Self>, view: View) -> Value {
        Value::from_object(Shown { probe: self.clone(), view })
    }

    fn members(&self, role: &str) -> &[usize] {
        self.reads_known_nodes.store(true, Ordering::Relaxed);
        if let Some((trusted, revoked)) = self.scope.with_revoked.get(role) {
            self.left_out.get_or_init(|| revoked.clone());
            return trusted;
        }
        self.scope.inventory.roles.get(role).map_or(&[], |role| &role.members)
    }

    fn keys(&self, view: &View) -> Vec<String> {
        let owned = |keys: &[&str]| keys.iter().map(|key| (*key).to_owned()).collect();
        match view {
            View::Top => owned(&["node", "cluster", "vars", "roles"]),
            View::Cluster => owned(&["name", "domain"]),
            View::Own => {
                self.note_personal();
                self.keys(&View::Node(self.scope.node))
            }
            View::Node(index) => {
                let keys = ["name", "fqdn", "prefix", "roles", "ip", "public_ip"];
                owned(&keys[..keys.len() - usize::from(self.scope.inventory.nodes[*index].public_ip.is_none())])
            }
            View::Roles => self.scope.inventory.roles.keys().cloned().collect(),
            View::Members(_) => Vec::new(),
            View::Data(_, path, yaml) => {
                path.iter().for_each(|path| self.note(|| Input::WholeVar(path.clone())));
                yaml.as_map().into_iter().flatten().map(|(key, _)| key.to_string()).collect()
            }
        }
    }

    fn get(self: &Arc<Self>, view: &View, key: &str) -> Option<Value> {
        let Scope { inventory, node, .. } = &self.scope;
        Some(match (view, key) {
            (View::Top, "node") => self.show(View::Own),
            (View::Top, "cluster") => self.show(View::Cluster),
            (View::Top, "roles") => self.show(View::Roles),
            (View::Top, "vars") => {
                let config = &inventory.nodes[*node].profile.config;
                let empty = || Yaml::map(config.at, yaml::Map::new());
                self.data("vars".into(), Some(VarPath::new()), &config.get("vars").cloned().unwrap_or_else(empty))
            }
            (View::Cluster, "name") => inventory.cluster.as_str().into(),
            (View::Cluster, "domain") => inventory.domain.as_str().into(),
            (View::Own, _) => {
                match key {
                    "roles" => self.note(|| Input::Roles),
                    "prefix" => self.note(|| Input::Prefix),
                    _ => self.note_personal(),
                }
                self.node_field(*node, key)?
            }
            (View::Node(index), _) => {
                let is_learned = key == "ip" && inventory.nodes[*index].ip.is_none();
                self.reads_known_nodes.fetch_or(is_learned, Ordering::Relaxed);
                self.node_field(*index, key)?
            }
            (View::Roles, _) if inventory.roles.contains_key(key) => self.show(View::Members(key.to_owned())),
            (View::Data(name, path, yaml), _) => {
                let path = path.as_ref().map(|path| [path, &[key.into()][..]].concat());
                path.iter().for_each(|path| self.note(|| Input::Var(path.clone())));
                self.data(format!("{name}.{key}"), path, &yaml.as_map()?.get(key)?.value)
            }
            _ => return None,
        })
    }

    fn node_field(&self, index: usize, key: &str) -> Option<Value> {
        let node = &self.scope.inventory.nodes[index];
        Some(match key {
            "name" => node.name.as_str().into(),
            "fqdn" => self.scope.inventory.fqdn(node).into(),
            "prefix" => node.prefix.clone().into(),
            "roles" => node.roles().iter().map(String::as_str).collect(),
            "public_ip" => node.public_ip?.to_string().into(),
            "ip" => {
                let known = self.scope.known_nodes.address(node).map(|ip| ip.to_string().into());
                known.unwrap_or_else(|| {
                    self.waits_for.get_or_init(|| node.name.clone());
                    STAND_IN_ADDRESS.into()
                })
            }
            _ => return None,
        })
    }

    fn data(self: &Arc<Self>, name: String, path: Option<VarPath>, yaml: &Yaml) -> Value {
        match &yaml.value {
            yaml::Value::Null { .. } => {
                *lock(&self.last_null) = Some(name);
                ().into()
            }
            yaml::Value::Scalar(text, style) => match Untyped::of(text, *style) {
                Untyped::Bool(value) => value.into(),
                Untyped::Integer(value) => value.into(),
                Untyped::Float(value) => value.into(),
                Untyped::Text(_) => text.clone().into(),
            },
            yaml::Value::List(items) => items.iter().map(|item| self.data(format!("{name}[]"), None, item)).collect(),
            yaml::Value::Map(_) => self.show(View::Data(name, path, yaml.clone())),
        }
    }
}

struct Shown {
    probe: Arc<Probe>,
    view: View,
}

impl std::fmt::Debug for Shown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.view.fmt(f)
    }
}

impl Object for Shown {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.view, View::Members(_)) { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = match (&self.view, key.as_str()) {
            (View::Members(role), _) => {
                let member = key.as_usize().and_then(|place| self.probe.members(role).get(place));
                member.map(|index| self.probe.show(View::Node(*index)))
            }
            (view, Some(key)) => self.probe.get(view, key),
            (view, None) => self.probe.get(view, &key.to_string()),
        };
        if value.is_none() {
            *lock(&self.probe.last_miss) = Some((self.view.clone(), key.to_string()));
        }
        value
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match &self.view {
            View::Members(role) => Enumerator::Seq(self.probe.members(role).len()),
            view => Enumerator::Values(self.probe.keys(view).into_iter().map(Value::from).collect()),
        }
    }
}
