//! `--list` copies each group's values to its hosts. This gives them back, so that hosts fold into nodesets again.

use std::{cmp::Reverse, collections::HashSet};

use super::model::{Host, Layer, Lineage, Model, UNGROUPED, Vars};

pub fn shared_values(model: &mut Model, lineages: &[Lineage]) {
    let mut members = vec![Vec::new(); model.groups.len()];
    for (host, lineage) in lineages.iter().enumerate() {
        lineage.iter().for_each(|group| members[*group].push(host));
    }
    let mut largest_first: Vec<_> = members.iter().enumerate().filter(|(_, hosts)| hosts.len() > 1).collect();
    largest_first.sort_by_key(|(_, hosts)| Reverse(hosts.len()));

    // A value that moved to a group could lose to one that another group has already.
    let contested: HashSet<_> = model
        .groups
        .values()
        .flat_map(|group| group.vars.keys().chain(group.file_vars.iter().flat_map(Vars::keys)))
        .cloned()
        .collect();
    let mut own: Vec<_> = model.hosts.values().map(Host::own_vars).collect();
    for (group, hosts) in largest_first.into_iter().filter(|(group, _)| *group != UNGROUPED) {
        let is_shared = |(key, value): &(&String, &_)| {
            !contested.contains(*key) && hosts.iter().all(|host| own[*host].get(*key) == Some(value))
        };
        let shared: Vars = own[hosts[0]].iter().filter(is_shared).map(|(key, it)| (key.clone(), it.clone())).collect();
        for key in shared.keys() {
            hosts.iter().for_each(|host| drop(own[*host].remove(key)));
        }
        model.groups[group].vars.extend(shared);
    }
    model.hosts.values_mut().zip(own).for_each(|(host, vars)| host.layers = vec![Layer::new(vars)]);
}
