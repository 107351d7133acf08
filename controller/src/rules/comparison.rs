//! What a node is sent now, beside what it would be sent under another inventory.

use std::collections::BTreeSet;

use anyhow::Result;
use muster_inventory::{Node, Resolved, Resolver, bad_input};
use muster_proto::{Spec, parts::Shared, v1::Difference};
use serde_json::{Value, json};

use super::{host_keys::owner_name, node_diff::NodeDiff};
use crate::model::Snapshot;

pub struct Version<'a> {
    pub node: &'a Node,
    pub resolved: Resolved,
}

pub struct Comparison<'a> {
    /// `None` for a spec that cannot be rendered, which the new inventory may repair.
    pub before: Option<Version<'a>>,
    pub after: Version<'a>,
}

impl Version<'_> {
    /// All that decides its host keys and their certificates, beyond the spec.
    fn host_keys(&self) -> Value {
        let policy = &self.resolved.access.host_keys;
        let owner = owner_name(self.node, policy);
        json!({"owner": owner, "rsa": policy.rsa, "names": policy.names, "public_ip": self.node.public_ip})
    }

    fn as_sent(&self) -> Result<Value> {
        let on_red_hat = serde_json::to_value(self.resolved.on_red_hat.as_ref().map(|other| &other.spec))?;
        Ok(
            json!({"spec": serde_json::to_value(&self.resolved.spec)?, "rhel": on_red_hat, "host_keys": self.host_keys()}),
        )
    }

    /// One, or one for each family.
    fn specs(&mut self) -> impl Iterator<Item = &mut Spec> {
        let Resolved { spec, on_red_hat, .. } = &mut self.resolved;
        [spec].into_iter().chain(on_red_hat.as_mut().map(|other| &mut other.spec))
    }
}

impl<'a> Comparison<'a> {
    /// `node` is of `resolver`'s inventory.
    pub fn new(snapshot: &'a Snapshot, resolver: &Resolver, node: &'a Node) -> Result<Self> {
        let given = snapshot.inventory().node(node.name.as_str()).map(|old| snapshot.assigned(old));
        let before =
            given.and_then(|(given, node)| Some(Version { node, resolved: given.resolver.resolve(node).ok()? }));
        let resolved = resolver.resolve(node).map_err(|error| bad_input(format!("{error:#}")))?;
        let mut this = Self { before, after: Version { node, resolved } };
        // If either depends on a family that is not known, they are compared on both.
        let versions = || this.before.iter().chain([&this.after]);
        if versions().any(|version| version.resolved.on_red_hat.is_some()) {
            for Version { resolved, .. } in this.before.iter_mut().chain([&mut this.after]) {
                resolved.on_red_hat = resolved.on_red_hat.take().or_else(|| Some(resolved.clone().into()));
            }
        }
        Ok(this)
    }

    /// One for each node that stays.
    pub fn all(
        snapshot: &'a Snapshot,
        resolver: &'a Resolver,
        nodes: &'a NodeDiff,
    ) -> impl Iterator<Item = Result<Self>> {
        let kept = resolver.inventory.nodes.iter().filter(|node| nodes.kept.contains(&node.name));
        kept.map(|node| Self::new(snapshot, resolver, node))
    }

    /// Whether the machine would have anything to do. Roles, variables and enrolment rules do not reach it.
    pub fn changes_machine(&self) -> bool {
        self.before.as_ref().is_none_or(|before| {
            let [old, new] = [before, &self.after]
                .map(|version| (&version.resolved.spec, version.resolved.on_red_hat.as_ref().map(|other| &other.spec)));
            old != new || before.host_keys() != self.after.host_keys()
        })
    }

    /// It differs in the same places, and its size does not grow with the cluster. Long values are stand-ins.
    pub fn abridged(mut self) -> Self {
        let mut earlier = self.before.iter_mut().flat_map(Version::specs);
        for after in self.after.specs() {
            let mut before = earlier.next();
            after.abridge_with(before.as_deref_mut());
            if let Some(before) = before {
                drop_common_users(before, after);
            }
        }
        drop(earlier);
        self
    }

    /// Which of the values that it is sent would change, abridged.
    pub fn changed_values(self) -> Result<Vec<Difference>> {
        if !self.changes_machine() {
            return Ok(Vec::new());
        }
        let Self { before, after } = self.abridged();
        Ok(differences(&before.as_ref().map(Version::as_sent).transpose()?.unwrap_or_default(), &after.as_sent()?))
    }
}

fn drop_common_users(before: &mut Spec, after: &mut Spec) {
    let only_in = |one: &Spec, other: &Spec| {
        let differing = one.users.iter().filter(|(name, user)| other.users.get(*name) != Some(user));
        Shared::new(differing.map(|(name, user)| (name.clone(), user.clone())).collect())
    };
    (before.users, after.users) =
        if before.users == after.users { Default::default() } else { (only_in(before, after), only_in(after, before)) };
}

/// One for each value that differs. A map that comes or goes is listed by its values, unless it has none.
pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    fn walk(before: &Value, after: &Value, path: &mut Vec<String>, found: &mut Vec<Difference>) {
        if before == after {
            return;
        }
        let sides = [before, after];
        let keys: BTreeSet<_> = sides.iter().filter_map(|side| side.as_object()).flat_map(|map| map.keys()).collect();
        if keys.is_empty() || sides.iter().any(|side| !side.is_object() && !side.is_null()) {
            let text = |value: &Value| {
                (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), Into::into))
            };
            return found.push(Difference { path: path.clone(), before: text(before), after: text(after) });
        }
        for key in keys {
            path.push(key.clone());
            walk(&before[key], &after[key], path, found);
            path.pop();
        }
    }
    let mut found = Vec::new();
    walk(before, after, &mut Vec::new(), &mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::{inventory, snapshot};

    #[test]
    fn a_long_text_that_becomes_each_nodes_own_changes_only_where_it_differs() {
        let with = |more: &str| {
            let content = format!("{}{more}", "x".repeat(5000));
            format!("nodes: {{'n[1-2]': {{}}}}\nroles: {{all: {{files: {{/f: {{content: \"{content}\"}}}}}}}}")
        };
        let before = snapshot(&with(""));
        let resolver = Resolver::new(inventory(&with("{% if node.name == 'n2' %}y{% endif %}")), Default::default());
        let changes = |node| Comparison::new(&before, &resolver, node).unwrap().abridged().changes_machine();
        assert_eq!(resolver.inventory.nodes.iter().map(changes).collect::<Vec<_>>(), [false, true]);
    }

    #[test]
    fn only_what_reaches_the_machine_counts_as_a_change() {
        let with = |config: &str| format!("vars: {{v: 1}}\nnodes: {{n1: {{config: {{{config}}}}}}}");
        let before = snapshot(&with(""));
        let changed = |config: &str| {
            let resolver = Resolver::new(inventory(&with(config)), Default::default());
            let comparison = Comparison::new(&before, &resolver, &resolver.inventory.nodes[0]).unwrap();
            let changes_machine = comparison.changes_machine();
            let paths = comparison.changed_values().unwrap().into_iter().map(|it| it.path.join(" "));
            (changes_machine, paths.collect::<Vec<_>>())
        };
        assert_eq!(changed("vars: {v: 2}, enrol: {expires: 1h}"), (false, vec![]));
        assert_eq!(changed("ssh: {port: 2222}"), (true, vec!["spec ssh port".into()]));
        assert_eq!(changed("ssh: {host_keys: {rsa: true}}"), (true, vec!["host_keys rsa".into()]));
    }
}
