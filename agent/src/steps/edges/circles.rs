//! Finds tasks that wait for each other. They fail and say so, where they would otherwise be pending for ever.

use std::collections::BTreeMap;

use muster_proto::v1::StepState;

use crate::{
    engine::{Key, Outcome, Task},
    steps::joined,
};

/// For each task, the tasks that it waits for, each with an item that makes it so.
type Waits = Vec<BTreeMap<usize, Key>>;

pub fn fail_circles(tasks: &mut [Task]) {
    let mut waits = waits(tasks);
    while let Some(circle) = find(&waits) {
        let names: Vec<_> = circle.iter().chain(circle.first()).map(|(_, key)| key).collect();
        let outcome = Outcome::new(StepState::Failed, format!("each waits for the next: {}", joined(&names, ", ")));
        for (index, _) in circle {
            let work = Task::fixed(tasks[index].step, Vec::new(), outcome.clone()).work;
            (tasks[index].work, tasks[index].dependencies) = (work, Vec::new());
            waits[index].clear();
        }
    }
}

fn waits(tasks: &[Task]) -> Waits {
    let owners: BTreeMap<_, _> =
        tasks.iter().enumerate().flat_map(|(index, task)| task.keys().map(move |key| (key, index))).collect();
    let of_task = |task: &Task| {
        let mut waits = BTreeMap::new();
        for edge in &task.dependencies {
            let step = Key::from(edge.on.step);
            let covered: Vec<_> = match edge.on.item.is_empty() {
                true => owners.range(step..).take_while(|(key, _)| key.step == edge.on.step).collect(),
                false => [&step, &edge.on].into_iter().filter_map(|key| owners.get_key_value(key)).collect(),
            };
            for (key, &owner) in covered {
                if !(edge.on.item.is_empty() && tasks[owner].optional.contains(&key.item)) {
                    waits.entry(owner).or_insert_with(|| key.clone());
                }
            }
        }
        waits
    };
    tasks.iter().map(of_task).collect()
}

fn find(waits: &Waits) -> Option<Vec<(usize, Key)>> {
    // What is left when all that can start has started lies on a circle, or behind one.
    let mut is_stuck = vec![true; waits.len()];
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (index, earlier) in waits.iter().enumerate() {
            if is_stuck[index] && !earlier.keys().any(|earlier| is_stuck[*earlier]) {
                (is_stuck[index], has_changed) = (false, true);
            }
        }
    }
    let (mut chain, mut index) = (Vec::<(usize, Key)>::new(), is_stuck.iter().position(|is_stuck| *is_stuck)?);
    loop {
        let (next, key) = waits[index].iter().find(|(next, _)| is_stuck[**next])?;
        if let Some(start) = chain.iter().position(|(seen, _)| seen == next) {
            return Some(chain.split_off(start));
        }
        chain.push((*next, key.clone()));
        index = *next;
    }
}
