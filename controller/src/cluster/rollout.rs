//! Takes a generation through the cluster in waves, by `wave_rules`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use muster_proto::{
    NodeName,
    v1::{ApplyReply, ApplyRequest, Batch, Rollout},
};

use super::{
    Allow, Cluster,
    apply::Roll,
    compute,
    plan::each_change,
    presence::PROBE_TIMEOUT,
    selection::{Chosen, fold},
    wave_rules::{self, Candidate, Legacy, Outlook, Sighting, Verdict, Watch},
    world::World,
};
use crate::{
    audit::{Actor, Kind},
    failure::bad_input,
    inventory::Inventory,
    store::RolloutRow,
};

const PAUSE: Duration = Duration::from_millis(100);

/// The wave that is being judged, as its generation and number.
struct UnderWay {
    wave: (u64, u32),
    since: Instant,
    watch: Watch,
    /// Those that left the last probe unanswered.
    silent: HashSet<NodeName>,
}

pub fn describe(rollout: &RolloutRow) -> Rollout {
    let nodes = rollout.turns.iter().filter(|(_, turn)| turn.wave == rollout.wave).map(|(name, _)| name);
    Rollout {
        wave: rollout.wave,
        waves: rollout.waves(),
        nodes: fold(nodes),
        halted: rollout.halted.clone().unwrap_or_default(),
    }
}

fn check_batch(batch: &Batch) -> Result<()> {
    if batch.size == 0 || batch.is_percent && batch.size > 100 || batch.timeout_seconds == 0 {
        bail!(bad_input("a batch is at least 1 node or 1 to 100%, with a timeout"));
    }
    Ok(())
}

impl Cluster {
    async fn sightings(
        &self,
        world: &World,
        silent: HashSet<NodeName>,
        is_wanted: impl Fn(&NodeName) -> bool,
    ) -> Result<HashMap<NodeName, Sighting>> {
        let (rows, mut records) = self.all_records(silent).await?;
        records.is_exact = true;
        let sight = |node| {
            let chosen = Chosen { node, is_named: true };
            let row = rows.get(&node.name)?;
            let (status, diagnosis) = self.node_status(world, &chosen, row, &mut records);
            // With no daemon, a node is taken to be there.
            let is_off = self.serving.is_some() && self.absence(row).is_some();
            let is_absent = !status.online && (is_off || records.silent.contains(&node.name));
            Some((node.name.clone(), Sighting { status, is_current: diagnosis.is_current, is_absent }))
        };
        Ok(world.inventory().nodes.iter().filter(|node| is_wanted(&node.name)).filter_map(sight).collect())
    }

    async fn outlooks(
        &self,
        world: &World,
        rollout: &RolloutRow,
        silent: &HashSet<NodeName>,
    ) -> Result<Vec<(NodeName, Outlook)>> {
        let sightings =
            self.sightings(world, silent.clone(), |name| rollout.judged_turn(name.as_str()).is_some()).await?;
        let outlook = |(name, sighting): (NodeName, Sighting)| {
            let outlook = sighting.outlook(&rollout.turns.get(&name)?.baseline);
            Some((name, outlook))
        };
        Ok(sightings.into_iter().filter_map(outlook).collect())
    }

    pub(super) async fn plan_waves(
        self: &Arc<Self>,
        inventory: &Inventory,
        roll: &Arc<Roll>,
        batch: &Batch,
        legacy: Legacy,
    ) -> Result<Option<RolloutRow>> {
        check_batch(batch)?;
        let world = self.world();
        let silent = self.silent_among(roll.enrolled.iter().cloned().collect(), PROBE_TIMEOUT).await;
        let sightings = self.sightings(&world, silent, |name| roll.kept.contains(name)).await?;
        let (inventory, roll, batch) = (inventory.clone(), roll.clone(), *batch);
        compute(move || {
            let (mut changed, mut servers) = (HashSet::new(), HashSet::new());
            each_change(&world, &inventory, &roll, |node, resolved, _| {
                changed.insert(node.name.clone());
                servers.extend(resolved.needs.iter().map(|need| need.server.clone()));
            })?;
            let candidate = |name| {
                Some(Candidate {
                    name,
                    sighting: sightings.get(name)?,
                    changes: changed.contains(name),
                    is_server: servers.contains(name),
                    generation: world.for_node(name).generation,
                    earlier: world.rollout.as_ref().and_then(|old| Some(&old.judged_turn(name.as_str())?.baseline)),
                })
            };
            let candidates: Vec<_> = inventory.nodes.iter().map(|node| &node.name).filter_map(candidate).collect();
            Ok(wave_rules::plan(&candidates, &batch, legacy))
        })
        .await
    }

    /// For an apply of the current inventory: with a batch its rollout tries on, and without one it lets every node go.
    pub(super) async fn resume_rollout(
        &self,
        actor: &Actor,
        world: &World,
        request: &ApplyRequest,
        reply: ApplyReply,
    ) -> Result<ApplyReply> {
        let Some(rollout) = &world.rollout else { return Ok(reply) };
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
            let outlooks = self.outlooks(world, rollout, &HashSet::new()).await?;
            let excused: HashSet<_> =
                outlooks.iter().filter(|(_, it)| *it != Outlook::Well).map(|(name, _)| name).collect();
            resumed.turns.iter_mut().for_each(|(name, turn)| turn.is_judged &= !excused.contains(name));
            if !excused.is_empty() {
                note += &format!(", and no longer judges {}", fold(excused));
            }
        }
        let reply = ApplyReply { rollout: resumed.as_ref().map(describe), notes: vec![note.clone()], ..reply };
        let deed = actor.did(Kind::Rollout, format_args!("generation {}", world.generation), note);
        let write = self.store.write(move |db| {
            Box::pin(async move {
                db.record(&deed).await?;
                db.put_rollout(resumed.as_ref()).await
            })
        });
        write.await?;
        Ok(reply)
    }

    /// A wave's time starts afresh with each daemon, since nodes cannot report while there is none.
    pub(super) async fn keep_rolling(self: Arc<Self>) {
        let mut worlds = self.world.subscribe();
        let mut under_way: Option<UnderWay> = None;
        loop {
            let world = worlds.borrow_and_update().clone();
            let Some(rollout) = world.rollout.as_ref().filter(|rollout| rollout.halted.is_none() && !world.paused)
            else {
                under_way = None;
                drop(world);
                let _ = worlds.changed().await;
                continue;
            };
            let (wave, started) = ((world.generation, rollout.wave), Instant::now());
            let fresh = || UnderWay { wave, since: started, watch: Watch::default(), silent: HashSet::new() };
            let known = under_way.take().filter(|known| known.wave == wave).unwrap_or_else(fresh);
            if let Err(error) = self.judge_wave(&world, rollout, under_way.insert(known)).await {
                tracing::error!("judge wave {}: {error:#}", rollout.wave);
            }
            tokio::time::sleep(PAUSE.max(started.elapsed() * 4).min(Duration::from_secs(2))).await;
        }
    }

    async fn judge_wave(self: &Arc<Self>, world: &Arc<World>, rollout: &RolloutRow, now: &mut UnderWay) -> Result<()> {
        now.silent = self.silent_among(now.silent.drain().collect(), PROBE_TIMEOUT).await;
        let outlooks = self.outlooks(world, rollout, &now.silent).await?;
        let mut verdict = now.watch.judge(rollout, &outlooks, now.since.elapsed());
        if verdict == Verdict::Pass {
            // A change that cuts a node off leaves its stream open for a while.
            now.silent = self.silent_among(outlooks.into_iter().map(|(name, _)| name).collect(), PROBE_TIMEOUT).await;
            let outlooks = self.outlooks(world, rollout, &now.silent).await?;
            verdict = now.watch.judge(rollout, &outlooks, now.since.elapsed());
        }
        let (wave, halted) = match verdict {
            Verdict::Wait => return Ok(()),
            Verdict::Pass => (rollout.wave + 1, None),
            Verdict::Halt(why) => (rollout.wave, Some(why)),
        };
        let (judged, is_over) = ((world.generation, rollout.wave), wave > rollout.waves());
        self.operate(move |cluster| async move {
            let detail = match &halted {
                Some(why) => format!("halted at wave {wave}: {why}"),
                None => format!("wave {} is done", wave - 1),
            };
            let deed = Actor::Controller.did(Kind::Rollout, format_args!("generation {}", judged.0), detail);
            let write = cluster.store.write(move |db| {
                Box::pin(async move {
                    // An operator, or another controller, may have acted meanwhile.
                    if db.wave_under_way().await? != Some(judged) {
                        return Ok(());
                    }
                    db.record(&deed).await?;
                    if is_over { db.put_rollout(None).await } else { db.set_wave(wave, halted.as_deref()).await }
                })
            });
            write.await
        })
        .await
    }
}
