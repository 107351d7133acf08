//! Plans the waves of a generation, and resumes halted waves of any kind.

use std::{collections::HashSet, sync::Arc};

use anyhow::Result;
use muster_proto::{
    NodeName,
    v1::{ApplyRequest, Batch, Rollout},
};

use super::wave_judge::healths;
use crate::{
    audit::{Actor, AuditEvent, EventKind},
    core::{Core, View, presence::PROBE_TIMEOUT, streams::silent_among},
    model::{RolloutKind, RolloutRow, Snapshot, selection::fold},
    queries::status::samples,
    rules::{
        apply::Proposal,
        refusals::Allow,
        rollouts::paced,
        waves::{self, Health, Inherited, check_batch},
    },
    threads::heavy,
};

/// `None` without a batch, or if no enrolled node changes.
pub(super) async fn plan(view: &Arc<View>, proposal: &Proposal, request: &ApplyRequest) -> Result<Option<RolloutRow>> {
    let Some(batch) = &request.batch else { return Ok(None) };
    check_batch(batch)?;
    let Proposal { nodes, review, .. } = proposal;
    let silent = silent_among(view, nodes.enrolled.iter().cloned().collect(), PROBE_TIMEOUT).await;
    let samples = samples(view, &view.snapshot(), silent, |name| nodes.kept.contains(name)).await?;
    let inherited = Inherited::new(review.carries_rollout, Allow::Halted.is_in(request));
    heavy(|| waves::plan(proposal, &samples, batch, inherited))
}

/// For an apply of the current inventory. Returns the rollout if it goes on, and a note for the operator.
pub(super) async fn resume(
    core: &Core,
    actor: &Actor,
    snapshot: &Snapshot,
    rollout: &RolloutRow,
    request: &ApplyRequest,
) -> Result<(Option<Rollout>, String)> {
    let (resumed, note) = match &request.batch {
        None => (None, "every node now gets this generation".to_owned()),
        Some(batch) => {
            let (resumed, excused) = resumed(core, snapshot, rollout, batch, Allow::Halted.is_in(request)).await?;
            let excuse =
                if excused.is_empty() { String::new() } else { format!(", and no longer judges {}", fold(&excused)) };
            (Some(resumed), format!("the rollout goes on, with the waves that it had{excuse}"))
        }
    };
    let described = resumed.as_ref().map(RolloutRow::describe);
    let event = actor.event(EventKind::Rollout, format_args!("generation {}", snapshot.generation), &note);
    store(core, RolloutKind::Apply, resumed, event).await?;
    Ok((described, note))
}

/// With `forgives`, also returns the nodes that have halted it, which it no longer judges.
pub(super) async fn resumed(
    view: &View,
    snapshot: &Snapshot,
    rollout: &RolloutRow,
    batch: &Batch,
    forgives: bool,
) -> Result<(RolloutRow, Vec<NodeName>)> {
    check_batch(batch)?;
    let (mut resumed, mut excused) = (paced(rollout.clone(), batch), Vec::new());
    if forgives {
        for (name, health) in healths(view, snapshot, rollout, &HashSet::new(), |_| true).await? {
            if !matches!(health, Health::Well | Health::Excused | Health::Busy | Health::Waiting) {
                resumed.turns.entry(name.clone()).and_modify(|turn| turn.is_judged = false);
                excused.push(name);
            }
        }
    }
    Ok((resumed, excused))
}

pub(super) async fn store(
    core: &Core,
    kind: RolloutKind,
    rollout: Option<RolloutRow>,
    event: AuditEvent,
) -> Result<()> {
    let write = core.commit(move |db| {
        Box::pin(async move {
            db.record(&event).await?;
            db.put_rollout(kind, rollout.as_ref()).await
        })
    });
    write.await
}
