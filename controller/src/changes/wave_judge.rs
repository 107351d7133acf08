//! Takes a rollout of any kind from wave to wave, as `rules` decide.

use std::{collections::HashSet, sync::Arc, time::Instant};

use anyhow::Result;
use muster_proto::{NodeName, lock};

use crate::{
    audit::{Actor, EventKind},
    core::{Core, View, presence::PROBE_TIMEOUT, streams::silent_among},
    model::{Phase, RolloutKind, RolloutRow, Snapshot, Task, selection::fold},
    queries::status::samples,
    rules::{
        maintenance, rollouts, upgrades,
        waves::{Health, NodeSample, Verdict, WaveTimer},
    },
    threads::heavy,
};

/// How soon the next look is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Not before there is a new snapshot.
    Idle,
    /// The wave waits for something that may take days.
    Slow,
    Quick,
}

/// Judges the wave under way. Its time starts afresh with each daemon, since nodes cannot report while there is none.
pub struct WaveJudge {
    kind: RolloutKind,
    current: Option<CurrentWave>,
}

struct CurrentWave {
    id: WaveId,
    since: Instant,
    timer: WaveTimer,
    /// Those that left the last probe unanswered.
    silent: HashSet<NodeName>,
    /// Those of a job's earlier waves that were not well at the last look.
    suspects: HashSet<NodeName>,
}

type WaveId = (Option<u64>, (u32, bool, Option<(u64, u32, Phase)>));

fn id_of(rollout: &RolloutRow, generation: u64) -> WaveId {
    (rollout.job.is_none().then_some(generation), rollout.position())
}

/// Of the wanted nodes in every wave so far.
pub(super) async fn healths(
    view: &View,
    snapshot: &Snapshot,
    rollout: &RolloutRow,
    silent: &HashSet<NodeName>,
    is_wanted: impl Fn(&NodeName) -> bool,
) -> Result<Vec<(NodeName, Health)>> {
    let is_judged = |name: &NodeName| rollout.judged_turn(name.as_str()).is_some() && is_wanted(name);
    let samples = samples(view, snapshot, silent.clone(), is_judged).await?;
    let health = |(name, sample): (NodeName, NodeSample)| {
        let (before, is_current) = (&rollout.turns.get(&name)?.baseline, rollout.is_in_current_wave(&name));
        let health = match rollout.job.as_ref().map(|job| (job, &job.task)) {
            None => sample.health(before),
            Some((job, Task::Agent { .. })) => is_current.then(|| upgrades::health(job, &sample, before))?,
            Some((job, _)) if is_current => maintenance::health(job, &sample, before),
            Some(_) => maintenance::health_since(&sample, before),
        };
        Some((name, health))
    };
    Ok(heavy(|| samples.into_iter().filter_map(health).collect()))
}

impl WaveJudge {
    pub fn new(kind: RolloutKind) -> Self {
        Self { kind, current: None }
    }

    /// Looks once, and moves the rollout on or halts it if that is due.
    pub async fn look(&mut self, core: &Arc<Core>) -> Result<Pace> {
        let snapshot = core.snapshot();
        let Some(rollout) = snapshot.rollout_of(self.kind).filter(|rollout| rollout.is_running() && !snapshot.paused)
        else {
            self.current = None;
            return Ok(Pace::Idle);
        };
        if rollout.phase() == Phase::Closed {
            return open(core, &snapshot, rollout).await;
        }
        let (id, since) = (id_of(rollout, snapshot.generation), core.clock.instant());
        let (timer, silent, suspects) = Default::default();
        self.current.take_if(|wave| wave.id != id);
        let wave = self.current.get_or_insert(CurrentWave { id, since, timer, silent, suspects });
        let (verdict, healths) = wave.judge(&core.view, &snapshot, rollout).await?;
        let those = |health| healths.iter().filter(move |(_, it)| *it == health).map(|(name, _)| name.clone());
        match verdict {
            Verdict::Wait if those(Health::Busy).next().is_some() => return Ok(Pace::Slow),
            Verdict::Wait => return Ok(Pace::Quick),
            Verdict::Pass => move_on(core, &snapshot, rollout, None, those(Health::Excused).collect()).await?,
            Verdict::Halt(why) => move_on(core, &snapshot, rollout, Some(why), Vec::new()).await?,
        }
        // A wave that is resumed after a halt gets its whole time again.
        self.current = None;
        Ok(Pace::Quick)
    }
}

async fn open(core: &Arc<Core>, snapshot: &Snapshot, rollout: &RolloutRow) -> Result<Pace> {
    // A reboot would cut a trial short, and a second trial would blur the first.
    let is_any_on_trial = lock(&core.upgrades).on_trial().any(|name| core.presence.is_online(name));
    if is_any_on_trial || rollouts::in_the_way(snapshot, rollout.kind()).is_some() {
        return Ok(Pace::Slow);
    }
    let samples = samples(core, snapshot, HashSet::new(), |name| rollout.is_in_current_wave(name)).await?;
    // A named node that has gone since a reboot was asked for halts it. One that misses an agent gets it later.
    let is_gone = |sample: &NodeSample| {
        !sample.is_enrolled()
            || sample.is_absent && (sample.status.pool.is_some() || rollout.kind() == RolloutKind::Agent)
    };
    let is_excused = |name: &&NodeName| samples.get(*name).is_none_or(|it| it.status.hold.is_some() || is_gone(it));
    move_on(core, snapshot, rollout, None, rollout.current_wave().filter(is_excused).cloned().collect()).await?;
    Ok(Pace::Quick)
}

async fn move_on(
    core: &Arc<Core>,
    snapshot: &Snapshot,
    rollout: &RolloutRow,
    halted: Option<String>,
    excused: Vec<NodeName>,
) -> Result<()> {
    let (kind, wave, id) = (rollout.kind(), rollout.wave, id_of(rollout, snapshot.generation));
    let mut detail = match (&halted, rollout.phase()) {
        (Some(why), _) => format!("halted at wave {wave}: {why}"),
        (None, Phase::Closed) => format!("wave {wave} begins: {}", fold(rollout.current_wave())),
        (None, Phase::Draining) => format!("wave {wave} is drained"),
        (None, _) => format!("wave {wave} is done"),
    };
    detail.extend((!excused.is_empty()).then(|| format!(", passing over {}", fold(&excused))));
    let subject =
        rollout.job.as_ref().map_or(format!("generation {}", snapshot.generation), |job| job.task.word().into());
    let (event, next) =
        (Actor::Controller.event(EventKind::Rollout, subject, detail), rollouts::moved_on(rollout, halted, &excused));
    let change = core.exclusively(move |core| async move {
        let write = core.commit(move |db| {
            Box::pin(async move {
                // An operator, or another controller, may have acted meanwhile.
                let (stored, generation) = (db.rollout_without_turns(kind).await?, db.cluster().await?.generation);
                if stored.map(|stored| id_of(&stored, generation)) != Some(id) {
                    return Ok(());
                }
                db.record(&event).await?;
                match next.as_ref().filter(|next| !next.is_over()) {
                    Some(next) => db.move_rollout(next, &excused).await,
                    None => db.put_rollout(kind, next.as_ref()).await,
                }
            })
        });
        write.await
    });
    change.await
}

impl CurrentWave {
    async fn judge(
        &mut self,
        view: &Arc<View>,
        snapshot: &Snapshot,
        rollout: &RolloutRow,
    ) -> Result<(Verdict, Vec<(NodeName, Health)>)> {
        let elapsed = || view.clock.instant().saturating_duration_since(self.since);
        self.silent = silent_among(view, self.silent.drain().collect(), PROBE_TIMEOUT).await;
        // A job may last for days, so its earlier waves are looked at only before the next step.
        let is_watched =
            |name: &NodeName| rollout.job.is_none() || rollout.is_in_current_wave(name) || self.suspects.contains(name);
        let first = healths(view, snapshot, rollout, &self.silent, is_watched).await?;
        let verdict = self.timer.judge(rollout, &first, elapsed());
        if verdict != Verdict::Pass {
            return Ok((verdict, first));
        }
        // A change that cuts a node off leaves its stream open for a while.
        let judged = rollout.turns.keys().filter(|name| rollout.judged_turn(name.as_str()).is_some());
        self.silent = silent_among(view, judged.cloned().collect(), PROBE_TIMEOUT).await;
        let second = healths(view, snapshot, rollout, &self.silent, |_| true).await?;
        self.suspects = second.iter().filter(|(_, it)| *it != Health::Well).map(|(name, _)| name.clone()).collect();
        Ok((self.timer.judge(rollout, &second, elapsed()), second))
    }
}
