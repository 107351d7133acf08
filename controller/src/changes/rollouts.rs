//! Takes a generation through the cluster in waves, as `rules::waves` decides.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use muster_proto::{
    NodeName,
    v1::{ApplyRequest, Rollout},
};

use crate::{
    audit::{Actor, EventKind},
    core::{Core, View, presence::PROBE_TIMEOUT, streams::silent_among},
    model::{RolloutRow, Snapshot, selection::fold},
    queries::status::samples,
    rules::{
        apply::Proposal,
        refusals::Allow,
        waves::{self, Health, Inherited, NodeSample, Verdict, WaveTimer, check_batch},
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

/// Of the nodes in every wave so far.
async fn healths(
    view: &View,
    snapshot: &Snapshot,
    rollout: &RolloutRow,
    silent: &HashSet<NodeName>,
) -> Result<Vec<(NodeName, Health)>> {
    let samples = samples(view, snapshot, silent.clone(), |name| rollout.judged_turn(name.as_str()).is_some()).await?;
    let health = |(name, sample): (NodeName, NodeSample)| {
        let health = sample.health(&rollout.turns.get(&name)?.baseline);
        Some((name, health))
    };
    Ok(heavy(|| samples.into_iter().filter_map(health).collect()))
}

/// For an apply of the current inventory. Returns the rollout if it goes on, and a note for the operator.
pub(super) async fn resume(
    core: &Core,
    actor: &Actor,
    snapshot: &Snapshot,
    rollout: &RolloutRow,
    request: &ApplyRequest,
) -> Result<(Option<Rollout>, String)> {
    request.batch.as_ref().map_or(Ok(()), check_batch)?;
    let mut resumed = request.batch.map(|batch| RolloutRow {
        halted: None,
        timeout: Duration::from_secs(batch.timeout_seconds),
        settle: batch.settle_ms.map(Duration::from_millis),
        ..rollout.clone()
    });
    let mut note = match resumed {
        Some(_) => "the rollout goes on, with the waves that it had".to_owned(),
        None => "every node now gets this generation".to_owned(),
    };
    if let Some(resumed) = resumed.as_mut().filter(|_| Allow::Halted.is_in(request)) {
        let healths = healths(core, snapshot, rollout, &HashSet::new()).await?;
        let excused: HashSet<_> = healths.iter().filter(|(_, it)| *it != Health::Well).map(|(name, _)| name).collect();
        resumed.turns.iter_mut().for_each(|(name, turn)| turn.is_judged &= !excused.contains(name));
        if !excused.is_empty() {
            note += &format!(", and no longer judges {}", fold(excused));
        }
    }
    let described = resumed.as_ref().map(RolloutRow::describe);
    let event = actor.event(EventKind::Rollout, format_args!("generation {}", snapshot.generation), &note);
    let write = core.commit(move |db| {
        Box::pin(async move {
            db.record(&event).await?;
            db.put_rollout(resumed.as_ref()).await
        })
    });
    write.await?;
    Ok((described, note))
}

/// Judges the wave under way. Its time starts afresh with each daemon, since nodes cannot report while there is none.
#[derive(Default)]
pub struct WaveJudge(Option<CurrentWave>);

struct CurrentWave {
    /// The generation, and the wave's number.
    id: (u64, u32),
    since: Instant,
    timer: WaveTimer,
    /// Those that left the last probe unanswered.
    silent: HashSet<NodeName>,
}

impl WaveJudge {
    /// Looks once, and passes or halts the wave if that is due. Returns whether there was one to look at.
    pub async fn look(&mut self, core: &Arc<Core>) -> Result<bool> {
        let snapshot = core.snapshot();
        let Some(rollout) = snapshot.rollout.as_ref().filter(|rollout| rollout.halted.is_none() && !snapshot.paused)
        else {
            self.0 = None;
            return Ok(false);
        };
        let id = (snapshot.generation, rollout.wave);
        let fresh =
            || CurrentWave { id, since: core.clock.instant(), timer: WaveTimer::default(), silent: HashSet::new() };
        self.0.take_if(|wave| wave.id != id);
        let (wave, halted) = match self.0.get_or_insert_with(fresh).judge(&core.view, &snapshot, rollout).await? {
            Verdict::Wait => return Ok(true),
            Verdict::Pass => (rollout.wave + 1, None),
            Verdict::Halt(why) => (rollout.wave, Some(why)),
        };
        let is_over = wave > rollout.waves();
        let detail = match &halted {
            Some(why) => format!("halted at wave {wave}: {why}"),
            None => format!("wave {} is done", rollout.wave),
        };
        let event = Actor::Controller.event(EventKind::Rollout, format_args!("generation {}", id.0), detail);
        let change = core.exclusively(move |core| async move {
            let write = core.commit(move |db| {
                Box::pin(async move {
                    // An operator, or another controller, may have acted meanwhile.
                    if db.wave_under_way().await? != Some(id) {
                        return Ok(());
                    }
                    db.record(&event).await?;
                    if is_over { db.put_rollout(None).await } else { db.set_wave(wave, halted.as_deref()).await }
                })
            });
            write.await
        });
        change.await?;
        // A wave that is resumed after a halt gets its whole time again.
        self.0 = None;
        Ok(true)
    }
}

impl CurrentWave {
    async fn judge(&mut self, view: &Arc<View>, snapshot: &Snapshot, rollout: &RolloutRow) -> Result<Verdict> {
        let elapsed = || view.clock.instant().saturating_duration_since(self.since);
        self.silent = silent_among(view, self.silent.drain().collect(), PROBE_TIMEOUT).await;
        let first = healths(view, snapshot, rollout, &self.silent).await?;
        let verdict = self.timer.judge(rollout, &first, elapsed());
        if verdict != Verdict::Pass {
            return Ok(verdict);
        }
        // A change that cuts a node off leaves its stream open for a while.
        self.silent = silent_among(view, first.into_iter().map(|(name, _)| name).collect(), PROBE_TIMEOUT).await;
        let second = healths(view, snapshot, rollout, &self.silent).await?;
        Ok(self.timer.judge(rollout, &second, elapsed()))
    }
}
