//! Hosts and groups as Ansible holds them, and its order of precedence among their variables.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::limits::{MAX_DEPTH, MAX_HOSTS, map_weight, too_many_hosts};

pub type Vars = Map<String, Value>;
/// A place in `Model::groups`.
pub type GroupId = usize;

pub const ALL: GroupId = 0;
pub const UNGROUPED: GroupId = 1;
const MAX_GROUPS: usize = 100_000;
/// A host counts each time that it is listed.
const MAX_LISTINGS: usize = 2_000_000;
/// Each host's groups and values, added up.
const MAX_HOST_VALUES: usize = 100_000_000;

pub struct Model {
    pub groups: IndexMap<String, Group>,
    pub hosts: IndexMap<String, Host>,
    /// Whether groups' values have been copied to each host, as `--list` does.
    pub is_flattened: bool,
    listings: usize,
}

#[derive(Default)]
pub struct Group {
    parents: BTreeSet<GroupId>,
    priority: Option<i64>,
    depth: usize,
    /// From the inventory itself.
    pub vars: Vars,
    /// From the `group_vars` of each inventory. These win over the `vars` of every group.
    pub file_vars: Vec<Vars>,
}

#[derive(Default)]
pub struct Host {
    groups: BTreeSet<GroupId>,
    /// Later ones win. The hosts of a range share theirs.
    pub layers: Vec<Rc<Layer>>,
}

pub struct Layer {
    pub vars: Vars,
    weight: usize,
}

/// All of a host's groups, from the weakest to the strongest.
pub type Lineage = Rc<[GroupId]>;

impl Layer {
    pub fn new(vars: Vars) -> Rc<Self> {
        Rc::new(Self { weight: map_weight(&vars), vars })
    }
}

impl Host {
    pub fn own_vars(&self) -> Vars {
        self.layers.iter().flat_map(|layer| layer.vars.clone()).collect()
    }
}

impl Default for Model {
    fn default() -> Self {
        let groups = ["all", "ungrouped"].map(|name| (name.to_owned(), Group::default()));
        Self { groups: groups.into(), hosts: IndexMap::new(), is_flattened: false, listings: 0 }
    }
}

impl Model {
    pub fn group(&mut self, name: &str) -> Result<GroupId, String> {
        let entry = self.groups.entry(name.to_owned());
        let id = entry.index();
        entry.or_default();
        if id >= MAX_GROUPS { Err(format!("this makes more than {MAX_GROUPS} groups")) } else { Ok(id) }
    }

    pub fn add_child(&mut self, parent: GroupId, child: GroupId) {
        self.groups[child].parents.insert(parent);
    }

    pub fn set_group_var(&mut self, group: GroupId, key: &str, value: Value) -> Result<(), String> {
        if key == "ansible_group_priority" {
            let priority = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok());
            self.groups[group].priority = Some(priority.ok_or("`ansible_group_priority` must be a whole number")?);
        } else {
            self.groups[group].vars.insert(key.to_owned(), value);
        }
        Ok(())
    }

    pub fn add_hosts(
        &mut self,
        names: Vec<String>,
        port: Option<u32>,
        group: GroupId,
        vars: Vars,
    ) -> Result<(), String> {
        self.listings += names.len();
        if self.listings > MAX_LISTINGS {
            return Err(format!("this lists hosts more than {MAX_LISTINGS} times"));
        }
        let port = port.map(|port| Layer::new(Vars::from_iter([("ansible_port".into(), port.into())])));
        let layer = Layer::new(vars);
        for name in names {
            // Ansible looks a name up among the groups first, so a group of the same name gets the variables.
            let namesake = self.groups.get_index_of(&name);
            // A port counts only where the host is first listed.
            let new = || Host { layers: port.iter().cloned().collect(), ..Host::default() };
            let host = self.hosts.entry(name).or_insert_with(new);
            host.groups.insert(group);
            match namesake {
                Some(namesake) => {
                    self.listings += layer.weight;
                    if self.listings > MAX_LISTINGS {
                        return Err(format!("this lists hosts more than {MAX_LISTINGS} times"));
                    }
                    layer.vars.iter().try_for_each(|(key, value)| self.set_group_var(namesake, key, value.clone()))?;
                }
                None => host.layers.extend((!layer.vars.is_empty()).then(|| layer.clone())),
            }
            if self.hosts.len() > MAX_HOSTS {
                return Err(too_many_hosts());
            }
        }
        Ok(())
    }

    /// Once everything is read: puts each group under `all`, finds its depth, and says who is `ungrouped`.
    pub fn settle(&mut self) -> Result<(), String> {
        self.groups.values_mut().skip(1).for_each(|group| group.parents.extend([ALL]));
        (0..self.groups.len()).try_for_each(|group| self.find_depth(group, &mut Vec::new()).map(drop))?;
        for host in self.hosts.values_mut() {
            host.groups.retain(|group| *group > UNGROUPED);
            if host.groups.is_empty() {
                host.groups.insert(UNGROUPED);
            }
        }
        Ok(())
    }

    /// The longest way from `all`.
    fn find_depth(&mut self, group: GroupId, below: &mut Vec<GroupId>) -> Result<usize, String> {
        if below.contains(&group) {
            return Err(format!("the group `{}` is among its own children", self.group_name(group)));
        }
        if self.groups[group].depth == 0 && below.len() <= MAX_DEPTH {
            below.push(group);
            for parent in self.groups[group].parents.clone() {
                self.groups[group].depth = self.groups[group].depth.max(self.find_depth(parent, below)? + 1);
            }
            below.pop();
        }
        if self.groups[group].depth + below.len() > MAX_DEPTH {
            return Err(format!("groups are nested more than {MAX_DEPTH} deep at `{}`", self.group_name(group)));
        }
        Ok(self.groups[group].depth)
    }

    pub fn group_name(&self, group: GroupId) -> &str {
        self.groups.get_index(group).map_or("", |(name, _)| name)
    }

    /// One for each host, in their order.
    pub fn lineages(&self) -> Result<Vec<Lineage>, String> {
        // Finding a host's groups costs far more than copying a value.
        const WEIGHT_OF_A_STEP: usize = 20;
        let weights: Vec<_> = self
            .groups
            .values()
            .map(|it| map_weight(&it.vars) + it.file_vars.iter().map(map_weight).sum::<usize>())
            .collect();
        let (mut known, mut values, mut lineages) = (HashMap::new(), 0, Vec::new());
        for host in self.hosts.values() {
            let (lineage, weight) = known.entry(&host.groups).or_insert_with(|| {
                let lineage = self.lineage(&host.groups);
                values += lineage.iter().map(|id| WEIGHT_OF_A_STEP * self.groups[*id].parents.len()).sum::<usize>();
                let weight: usize = lineage.iter().map(|group| weights[*group]).sum();
                (lineage, weight)
            });
            values += *weight + host.layers.iter().map(|layer| layer.weight).sum::<usize>();
            if values > MAX_HOST_VALUES {
                return Err(format!("the hosts together have more than {MAX_HOST_VALUES} values"));
            }
            lineages.push(lineage.clone());
        }
        Ok(lineages)
    }

    fn lineage(&self, direct: &BTreeSet<GroupId>) -> Lineage {
        let (mut found, mut unvisited) = (direct.clone(), Vec::from_iter(direct.iter().copied()));
        while let Some(group) = unvisited.pop() {
            unvisited.extend(self.groups[group].parents.iter().filter(|parent| found.insert(**parent)));
        }
        let mut lineage = Vec::from_iter(found);
        lineage
            .sort_by_key(|id| (self.groups[*id].depth, self.groups[*id].priority.unwrap_or(1), self.group_name(*id)));
        lineage.into()
    }

    /// The variables of a host's groups, from the weakest to the strongest.
    pub fn group_layers(&self, lineage: &[GroupId]) -> Vec<&Vars> {
        let mut layers: Vec<_> = lineage.iter().map(|group| &self.groups[*group].vars).collect();
        // The files for `all` come first, from every inventory. Then those for the other groups, inventory by inventory.
        let (all, others) = lineage.split_at(usize::from(lineage.first() == Some(&ALL)));
        for groups in [all, others] {
            for inventory in 0..self.groups[ALL].file_vars.len() {
                layers.extend(groups.iter().map(|group| &self.groups[*group].file_vars[inventory]));
            }
        }
        layers
    }

    /// A later value replaces an earlier one whole, even a map.
    pub fn inherited_vars(&self, lineage: &[GroupId]) -> Vars {
        self.group_layers(lineage).into_iter().flat_map(Vars::clone).collect()
    }
}
