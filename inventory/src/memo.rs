//! Results that nodes share. Each is made once for all the nodes that would read the same inputs to make it.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::{Arc, Mutex},
};

use muster_proto::lock;

use crate::{
    model::Node,
    yaml::{Style, Value, Yaml},
};

/// These bound the cost of a look-up, which each node pays.
const MOST_INPUTS: usize = 64;
const MOST_BRANCHES: usize = 64;

/// The keys that lead from `vars` to a value.
pub type VarPath = Vec<Arc<str>>;

/// Something of a node's that other nodes may have too.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// Of a map, only that it is one.
    Var(VarPath),
    /// All of a map.
    WholeVar(VarPath),
    Roles,
    Prefix,
}

/// What was read of a node.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reads {
    /// Such as its name. The result is then of no use to another node.
    pub is_personal: bool,
    pub inputs: BTreeSet<Input>,
}

impl Reads {
    pub fn add(&mut self, other: &Self) {
        self.is_personal |= other.is_personal;
        if !self.is_personal {
            self.inputs.extend(other.inputs.iter().cloned());
        }
    }

    /// Lets a table stand for its entries, if very many were read.
    fn coarsen(&mut self) {
        let depth = |input: &Input| if let Input::Var(path) | Input::WholeVar(path) = input { path.len() } else { 0 };
        while self.inputs.len() > MOST_INPUTS {
            let deepest = self.inputs.iter().map(depth).max().unwrap_or(0);
            let coarser = |input: Input| match input {
                Input::Var(path) | Input::WholeVar(path) if path.len() == deepest => {
                    Input::WholeVar(path[..deepest.saturating_sub(1)].to_vec())
                }
                other => other,
            };
            self.inputs = std::mem::take(&mut self.inputs).into_iter().map(coarser).collect();
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Seen {
    Absent,
    Null,
    Text(Arc<str>, bool),
    Map,
    /// Merging shares all that it leaves unchanged, and the inventory outlives the memo.
    Identity(usize),
    Roles(Vec<String>),
}

/// Tells values apart by where they are in memory. Zero for null.
pub fn identity(yaml: Option<&Yaml>) -> usize {
    match yaml.map(|yaml| &yaml.value) {
        Some(Value::Scalar(text, _)) => Arc::as_ptr(text).addr(),
        Some(Value::List(items)) => Arc::as_ptr(items).addr(),
        Some(Value::Map(map)) => Arc::as_ptr(map).addr(),
        _ => 0,
    }
}

/// Of a key in each of a node's layers that has it. Nodes that agree in these have the same value merged.
pub fn identities(node: &Node, key: &str) -> Vec<usize> {
    node.profile.layers.iter().filter_map(|(_, layer)| Some(identity(Some(&layer.as_map()?.get(key)?.value)))).collect()
}

fn see(node: &Node, input: &Input) -> Seen {
    let path = match input {
        Input::Roles => return Seen::Roles(node.roles().to_vec()),
        Input::Prefix => return Seen::Text(node.prefix.clone(), false),
        Input::Var(path) | Input::WholeVar(path) => path,
    };
    let vars = node.profile.config.get("vars");
    let found = vars.and_then(|vars| path.iter().try_fold(vars, |yaml, key| Some(&yaml.as_map()?.get(key)?.value)));
    match found.map(|yaml| &yaml.value) {
        None => Seen::Absent,
        Some(Value::Null { .. }) => Seen::Null,
        Some(Value::Scalar(text, style)) => Seen::Text(text.clone(), *style == Style::Bare),
        Some(Value::Map(_)) if matches!(input, Input::Var(_)) => Seen::Map,
        Some(_) => Seen::Identity(identity(found)),
    }
}

#[derive(Debug)]
pub struct Memo<K, V>(Mutex<HashMap<K, Arc<Mutex<Results<V>>>>>);

type BySeen<V> = HashMap<Vec<Seen>, V>;

/// The results of one piece of work, whose branches may read different inputs.
#[derive(Debug)]
struct Results<V> {
    by_reads: Vec<(Arc<Reads>, BySeen<V>)>,
    was_personal: bool,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// `make` must give the same result for any two nodes that agree in what it says that it has read.
    pub fn get(&self, key: K, node: &Node, make: impl FnOnce() -> (V, Reads)) -> (V, Arc<Reads>) {
        let seen = |reads: &Reads| reads.inputs.iter().map(|input| see(node, input)).collect::<Vec<_>>();
        let empty = || Mutex::new(Results { by_reads: Vec::new(), was_personal: false }).into();
        let results = lock(&self.0).entry(key).or_insert_with(empty).clone();
        let locked = lock(&results);
        for (reads, values) in &locked.by_reads {
            if let Some(value) = values.get(&seen(reads)) {
                return (value.clone(), reads.clone());
            }
        }
        // Others wait for a result that they may share, and not for one that they cannot.
        let locked = (!locked.was_personal).then_some(locked);
        let (value, mut reads) = make();
        reads.coarsen();
        let (reads, mut locked) = (Arc::new(reads), locked.unwrap_or_else(|| lock(&results)));
        locked.was_personal = reads.is_personal;
        if !reads.is_personal {
            let has_room = locked.by_reads.len() < MOST_BRANCHES;
            match locked.by_reads.iter_mut().find(|(known, _)| *known == reads) {
                Some((_, values)) => drop(values.insert(seen(&reads), value.clone())),
                None if has_room => locked.by_reads.push((reads.clone(), [(seen(&reads), value.clone())].into())),
                None => {}
            }
        }
        (value, reads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_stands_for_its_many_entries() {
        let path = |keys: &[&str]| VarPath::from_iter(keys.iter().map(|key| Arc::from(*key)));
        let rows = (0..1000).map(|row| Input::Var(path(&["hosts", &row.to_string(), "mac"])));
        let mut reads = Reads { is_personal: false, inputs: rows.chain([Input::Var(path(&["port"]))]).collect() };
        reads.coarsen();
        assert_eq!(reads.inputs, [Input::Var(path(&["port"])), Input::WholeVar(path(&["hosts"]))].into());
    }
}
