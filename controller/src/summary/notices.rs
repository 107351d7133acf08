//! What a status says beside its nodes: rollouts, upgrades, pools, and why it may be old.

use muster_proto::v1::{AgentRollout, ClusterStatus, Maintenance, PoolStatus, Rollout, Rotation, RotationStage};

use crate::{console, identity::Scope, words};

const POOLS_SHOWN: usize = 4;

/// Each is one or more whole lines.
pub fn notices(status: &ClusterStatus, shows_all: bool) -> Vec<String> {
    let mut notices: Vec<_> = status.rollout.iter().map(|rollout| describe_rollout(rollout) + "\n").collect();
    notices.extend(status.agent_upgrade.as_ref().map(describe_upgrade));
    let maintenance = status.maintenance.as_ref().filter(|it| it.is_running() || it.has_halted());
    notices.extend(maintenance.map(|it| describe_maintenance(it) + "\n"));
    notices.extend(status.rotation.as_ref().map(describe_rotation));
    let mut pools: Vec<_> = status.pools.iter().collect();
    pools.sort_by_key(|pool| (pool.fault.is_empty(), pool.refusal.is_empty()));
    let hidden = if shows_all { 0 } else { pools.len().saturating_sub(POOLS_SHOWN) };
    notices.extend(pools[..pools.len() - hidden].iter().copied().map(describe_pool));
    notices.extend((hidden > 0).then(|| format!("and {}\n", words::count(hidden, "more pool"))));
    notices
}

fn describe_upgrade(AgentRollout { trying, waiting, halted }: &AgentRollout) -> String {
    let rows = [("  trying", trying), ("  waiting", waiting), ("  halted", halted)];
    let rows = rows.into_iter().filter(|(_, text)| !text.is_empty());
    let rows = rows.map(|(label, text)| [label.into(), muster_proto::plain_text(text, 300)]);
    let advice = "Give the controller a mended agent, or try again with `muster upgrade-agents NODES`.\n";
    format!("agent upgrade\n{}{}", console::table(rows), if halted.is_empty() { "" } else { advice })
}

pub fn describe_maintenance(maintenance: &Maintenance) -> String {
    let Maintenance { task, who, selection, stages, waits_for, .. } = maintenance;
    let Rollout { wave, waves, nodes, halted } = maintenance.rollout.clone().unwrap_or_default();
    let short = |set: &str| super::abbreviated(set, 100);
    if !halted.is_empty() {
        return format!(
            "the {task} of {} by {who} has halted at wave {wave} of {waves}: {halted}\nLater waves are untouched. To go on, \
             run the same `muster {task}` again, and add `--allow halted` to pass over the nodes that halted it. \
             `muster {task} --cancel` gives it up.",
            short(selection)
        );
    }
    let progress = match stages.iter().map(|(stage, set)| format!("{} {stage}", short(set))).collect::<Vec<_>>() {
        _ if !waits_for.is_empty() => format!("{}, after {waits_for}", short(&nodes)),
        stages if stages.is_empty() => format!("{} waiting", short(&nodes)),
        stages => stages.join(", "),
    };
    format!("{task}, wave {wave} of {waves}: {progress}")
}

/// Whole lines.
pub fn describe_rotation(rotation: &Rotation) -> String {
    let Rotation { keys, nodes, operators, user_data, needs_backup, .. } = rotation;
    let stage = match rotation.stage() {
        RotationStage::Trusting => Some("the new keys are trusted, and not yet used"),
        RotationStage::Issuing => Some("the new keys are in use, and the old ones are still trusted"),
        RotationStage::Dropping => Some("nodes are dropping the old keys"),
        RotationStage::Done => None,
    };
    let short = |set: &str| super::abbreviated(set, 200);
    let after_theft = if keys == Scope::All.word() { ", with `--secrets` after a theft" } else { "" };
    let lines = [
        stage.map(|stage| format!("rotation of {keys}: {stage}; `muster rotate {keys}` finishes it{after_theft}")),
        (!nodes.is_empty()).then(|| format!("nodes that have yet to follow a rotation: {}", short(nodes))),
        (!operators.is_empty()).then(|| {
            format!("operators who trust the old root until their next command: {}", short(&operators.join(", ")))
        }),
        (!user_data.is_empty())
            .then(|| format!("user data to print again, since its token is retired: {}", short(user_data))),
        (*needs_backup && stage.is_none()).then(|| "no backup has the new keys: run `muster backup FILE`".into()),
    ];
    lines.into_iter().flatten().map(|line| line + "\n").collect()
}

pub fn describe_pool(pool: &PoolStatus) -> String {
    let mut text = format!("pool {}: {} of {} names held, {} ready\n", pool.name, pool.members, pool.max, pool.ready);
    for (label, detail) in [("fault", &pool.fault), ("last refusal", &pool.refusal)] {
        if !detail.is_empty() {
            text += &format!("  {label}: {detail}\n");
        }
    }
    text
}

/// Why what is shown may be old.
pub fn caveat(status: &ClusterStatus) -> Option<String> {
    let node = &status.moved_to;
    if !node.is_empty() {
        return Some(format!(
            "The controller has moved to {node}, and this copy is frozen. Use `muster --controller ssh://{node}`."
        ));
    }
    let ClusterStatus { fault, unreadable, .. } = status;
    let caveats = [
        (!fault.is_empty()).then(|| format!("The controller needs attention, since {fault}.")),
        (!unreadable.is_empty())
            .then(|| format!("Nodes keep what they have until the next apply, since {unreadable}.")),
        status.paused.then(|| "The controller is paused after a restore. `muster apply` resumes it.".into()),
        (!status.serving)
            .then(|| format!("The controller is not running: {}.", words::how_to_start(&status.start_command))),
    ];
    caveats.into_iter().flatten().reduce(|all, next| format!("{all} {next}"))
}

pub fn describe_rollout(rollout: &Rollout) -> String {
    let Rollout { wave, waves, nodes, halted } = rollout;
    if halted.is_empty() {
        return format!("wave {wave} of {waves}: {}", super::abbreviated(nodes, 200));
    }
    format!(
        "the rollout has halted at wave {wave} of {waves}: {halted}\nLater waves are untouched. `muster rollback` undoes \
         the change. To go on, apply with --batch, and add `--allow halted` to pass over the nodes that halted it."
    )
}
