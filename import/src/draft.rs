//! An inventory in the making, with what its reader must be told.

use std::collections::HashSet;

use anyhow::Result;
use indexmap::IndexSet;
use muster_inventory::can_be_admin;
use muster_proto::plain_text;
use serde_json::{Value, json};

use super::{
    Imported,
    folding::{self, Node},
    names, writer,
};

/// Well formed, and nobody has its private half. A key of zeros would not do: anyone can sign for that.
const NO_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPLACEHOLDER/PLACEHOLDER/PLACEHOLDER/REPLACE";
/// Reserved for documentation, so it admits no machine.
const NO_NETWORK: &str = "192.0.2.0/24";

#[derive(Default)]
pub struct Draft {
    /// Everything but `nodes`. Indexing it makes the maps on the way.
    pub top: Value,
    pub nodes: Vec<Node>,
    placeholders: HashSet<String>,
    notes: IndexSet<String>,
}

impl Draft {
    pub fn note(&mut self, note: impl AsRef<str>) {
        self.notes.insert(plain_text(note.as_ref(), 4000));
    }

    pub fn not_carried(&mut self, what: impl AsRef<str>) {
        self.note(format!("not carried over: {}", what.as_ref()));
    }

    /// Returns `value`, which is marked wherever it stands in the inventory.
    pub fn placeholder(&mut self, value: &str, advice: impl AsRef<str>) -> Value {
        self.placeholders.insert(value.to_owned());
        self.note(format!("placeholder: {}", advice.as_ref()));
        value.into()
    }

    pub fn unknown_network(&mut self, name: &str, what: &str) {
        let network = self.placeholder(NO_NETWORK, format!("set `networks.{name}` to {what}"));
        self.top["networks"][name] = json!([network]);
    }

    pub fn secret_to_set(&mut self, name: &str, what: &str) {
        self.top["secrets"][name] = json!({});
        self.note(format!("secret: {what} is not copied; after `apply`, run `muster secret set {name}`"));
    }

    /// Makes the role, with no body, if it is new.
    pub fn role(&mut self, name: &str) -> &mut Value {
        &mut self.top["roles"][name]
    }

    pub fn name_cluster(&mut self, name: Option<&str>) {
        self.top["cluster"] = match name.filter(|name| name.is_ascii()) {
            Some(name) => {
                if !names::label(name).eq_ignore_ascii_case(name) {
                    self.note(format!("cluster renamed: {name} to {}", names::label(name)));
                }
                names::label(name).into()
            }
            None => self.placeholder("my-cluster", "set `cluster` to the cluster's name"),
        };
    }

    pub fn set_admin(&mut self, user: &str, keys: &[String]) {
        if !can_be_admin(user) {
            return self.not_carried(format!("`{user}` cannot be `admin.user`; add an `admin` of another name"));
        }
        let keys = match keys {
            [] => json!([self.placeholder(NO_KEY, "set `admin.ssh_keys` to your public keys")]),
            _ => json!(keys),
        };
        self.top["admin"] = json!({"user": user, "ssh_keys": keys});
    }

    pub fn set_jump(&mut self, node: &str, has_address: bool) {
        if let Some(admin) = self.top.get_mut("admin") {
            admin["jump"] = node.into();
        }
        if !has_address {
            self.note(format!("once {node} is launched, give it its `public_ip`: operators come in through it"));
        }
    }

    pub fn host_directory(&mut self, domain: &str, servers: &[String]) {
        self.top["directory"] = json!({"type": "hosted", "domain": domain, "servers": servers});
        self.note(format!(
            "directory: launch {} from a Debian or Ubuntu image, to serve the users",
            servers.join(" and ")
        ));
        self.not_carried("the users' passwords; after `apply`, `muster user password NAMES` prints a new one for each");
    }

    pub fn finish(mut self) -> Result<Imported> {
        self.top["version"] = 1.into();
        if self.top.get("controller").is_none() {
            let advice = "set `controller.addresses` to where nodes will reach the controller";
            self.top["controller"] = json!({"addresses": [self.placeholder("controller.invalid", advice)]});
        }
        self.note("cloud firewall: let every node reach the controller on TCP port 7443");
        if self.top.pointer("/directory/type").is_some_and(|kind| kind == "hosted") {
            self.note("cloud firewall: let the controller and every node reach the directory's servers");
        } else if self.top.get("directory").is_some() {
            self.note("cloud firewall: let the controller reach the directory on port 636, or on 88 and 389");
        }
        if !self.nodes.is_empty() {
            self.top["nodes"] = folding::fold(self.nodes)?.into();
        }
        let inventory = writer::write(&self.top, &self.placeholders);
        Ok(Imported { inventory, notes: self.notes.into_iter().collect() })
    }
}

pub fn is_public_key(line: &str) -> bool {
    muster_inventory::check_authorized_key(line).is_ok()
}
