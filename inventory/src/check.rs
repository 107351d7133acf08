//! The errors that show only when every role is read and every node is resolved.

use std::{cell::RefCell, collections::HashSet, sync::Arc};

use crate::{
    edition::Edition, model::Inventory, pitfalls::Pitfalls, problem::Findings, resolver::Resolver, role::RoleReader,
    yaml::Yaml,
};

pub fn check(inventory: &Inventory, text: &str, document: &Yaml, findings: &mut Findings) {
    if let Err(why) = crate::user_data::check_size(inventory) {
        findings.add(inventory.cloud_at, why.to_string());
    }
    let resolver = Resolver::new(inventory.clone(), Arc::default());
    let shared = RefCell::new(std::mem::take(findings));
    for (name, role) in &inventory.roles {
        RoleReader::new(&resolver, None, &shared).check_alone(&role.body, inventory.is_role_used(name));
    }
    let mut pitfalls = (inventory.edition >= Edition::Second).then(|| Pitfalls::new(&resolver, &shared));
    if let Some(pitfalls) = &pitfalls {
        pitfalls.check_top_level(text, document);
    }
    // One node is enough to show a profile's errors. The rest would only repeat them, perhaps slowly.
    let mut failed = HashSet::new();
    for node in &inventory.nodes {
        if !failed.contains(&node.profile.id) {
            let before = shared.borrow().count();
            let resolved = RoleReader::new(&resolver, Some(node), &shared).read(&node.profile.config);
            if let Some((pitfalls, resolved)) = pitfalls.as_mut().zip(resolved) {
                pitfalls.check_node(node, &resolved.spec);
            }
            failed.extend((shared.borrow().count() > before).then_some(node.profile.id));
        }
    }
    *findings = shared.take();
    super::ids::check(&resolver, findings);
}
