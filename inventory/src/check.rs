//! The errors that show only when every role is read and every node is resolved.

use std::{cell::RefCell, collections::HashSet, sync::Arc};

use crate::{
    documents::Documents,
    edition::Edition,
    model::{Inventory, Node},
    pitfalls::Pitfalls,
    problem::Findings,
    resolver::Resolver,
    role::RoleReader,
    yaml::Yaml,
};

pub fn check(inventory: &Inventory, documents: &Documents<'_>, findings: &mut Findings) {
    if let Err(why) = crate::user_data::check_size(inventory) {
        findings.add(inventory.cloud_at, why.to_string());
    }
    let resolver = Resolver::new(inventory.clone(), Arc::default());
    let shared = RefCell::new(std::mem::take(findings));
    for (name, role) in &inventory.roles {
        let branches = role.body.get("os").and_then(Yaml::as_map).into_iter().flatten().map(|(_, entry)| &entry.value);
        for body in branches.chain([&role.body]) {
            RoleReader::new(&resolver, None, &shared).check_alone(body, inventory.is_role_used(name));
        }
    }
    let mut pitfalls = (inventory.edition >= Edition::Second).then(|| Pitfalls::new(&resolver, &shared));
    if let Some(pitfalls) = &pitfalls {
        pitfalls.check_top_level(documents);
    }
    // One node is enough to show a profile's errors. The rest would only repeat them, perhaps slowly.
    let mut failed = HashSet::new();
    for node in inventory.nodes.iter().flat_map(Node::variants) {
        if !failed.contains(&node.profile.id) {
            let before = shared.borrow().count();
            let resolved = RoleReader::new(&resolver, Some(&node), &shared).resolve();
            if let Some((pitfalls, resolved)) = pitfalls.as_mut().zip(resolved) {
                pitfalls.check_node(&node, &resolved.spec);
            }
            failed.extend((shared.borrow().count() > before).then_some(node.profile.id));
        }
    }
    pitfalls.inspect(Pitfalls::check_local_files);
    *findings = shared.take();
    super::ids::check(&resolver, findings);
}
