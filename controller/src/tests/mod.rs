//! The controller's logic in process, on a clock that the tests move, and on both databases.

mod harness;
#[allow(dead_code)]
#[path = "../../../tests/src/sandbox/postgres.rs"]
mod postgres;

use std::time::Duration;

use anyhow::{Result, bail};
pub use harness::start_postgres;
use harness::{Cluster, Database, GRACE, PATIENCE};
use muster_proto::v1::{ApplyRequest, Batch, CommandRequest, NodeState, Relay, Selection, StepState};
use prost::Message;
use tokio::time::{sleep, timeout};

use crate::{
    audit::{Actor, EventKind},
    changes::{lifecycle, pools, secrets, wave_judge::WaveJudge},
    core::relay,
    model::RolloutKind,
};

const SECOND: Duration = Duration::from_secs(1);

macro_rules! on_both_databases {
    ($($case:ident)+) => {$(
        mod $case {
            #[tokio::test(flavor = "multi_thread")]
            async fn on_sqlite() -> anyhow::Result<()> {
                super::$case(super::Database::Sqlite).await
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL: run make test as root"]
            async fn on_postgresql() -> anyhow::Result<()> {
                super::$case(super::Database::Postgres).await
            }
        }
    )+};
}

on_both_databases! {
    each_change_reaches_an_open_stream
    a_mount_waits_until_its_server_has_reported_the_export
    a_token_expires_to_the_second
    a_pool_frees_a_name_once_forget_after_has_passed
    a_wave_passes_after_its_settle_time_and_halts_at_its_timeout
    a_write_that_fails_has_no_effect
}

fn only(name: &str) -> Selection {
    Selection { sets: vec![name.into()], ..Selection::default() }
}

fn with_motd(text: &str) -> String {
    format!(
        "nodes: {{'n[1-2]': {{ip_from: 10.0.0.1}}}}\nsecrets: {{s: {{generate: password}}}}\n\
         roles: {{all: {{files: {{/etc/motd: {{content: {text}}}, /s: {{secret: s}}}}}}}}"
    )
}

async fn each_change_reaches_an_open_stream(database: Database) -> Result<()> {
    let cluster = Cluster::new(database, &with_motd("one")).await?;
    let mut node = cluster.connect("n1", 1).await?;
    let first = node.update().await?;
    node.report(&first, "files", "/s", StepState::Ok).await?;
    cluster.until("n1", |status| status.state() == NodeState::Ready).await?;

    secrets::rotate(&cluster.operated, Actor::Controller, "s".into()).await?;
    let rotated = node.update().await?;
    assert_ne!(rotated.assignment.map(|it| it.secrets), first.assignment.map(|it| it.secrets));
    cluster.until("n1", |status| status.cause.contains("changed secret")).await?;

    cluster.apply(&with_motd("two"), None).await?;
    assert_eq!(node.update().await?.generation, 2);

    lifecycle::revoke(&cluster.operated, Actor::Controller, only("n1")).await?;
    assert_eq!(node.end().await?, "the node is revoked");
    Ok(())
}

async fn a_mount_waits_until_its_server_has_reported_the_export(database: Database) -> Result<()> {
    let body = "nodes:\n  n1: {ip: 10.0.0.1, config: {exports: {/srv: {to: 10.0.0.0/24}}}}\n  \
                n2: {ip: 10.0.0.2, config: {mounts: {/m: {type: nfs, source: 'n1:/srv'}}}}";
    let cluster = Cluster::new(database, body).await?;
    let (mut server, mut client) = (cluster.connect("n1", 1).await?, cluster.connect("n2", 2).await?);
    assert_eq!(client.update().await?.waits.len(), 1);
    let update = server.update().await?;
    server.report(&update, "exports", "/srv", StepState::Ok).await?;
    assert_eq!(client.update().await?.waits, []);
    Ok(())
}

async fn a_token_expires_to_the_second(database: Database) -> Result<()> {
    let cluster = Cluster::new(database, "").await?;
    cluster.apply("nodes: {'n[1-2]': {ip_from: 10.0.0.1, config: {enrol: {expires: 1h}}}}", None).await?;
    cluster.advance(SECOND * 3600);
    assert_eq!(cluster.enrol("n1", 1).await?.name().as_str(), "n1");
    cluster.advance(SECOND);
    assert_eq!(cluster.enrol("n2", 2).await.unwrap_err().to_string(), "the token expired unused");
    Ok(())
}

async fn a_pool_frees_a_name_once_forget_after_has_passed(database: Database) -> Result<()> {
    let cluster = Cluster::new(database, "pools: {p: {names: p1, allow_from: anywhere, forget_after: 15m}}").await?;
    cluster.enrol("p", 1).await?;
    cluster.advance(GRACE + SECOND * 899);
    pools::forget_absent_members(&cluster.serving).await?;
    assert_eq!(cluster.enrol("p", 2).await.unwrap_err().to_string(), "the pool is full");
    cluster.advance(SECOND * 2);
    pools::forget_absent_members(&cluster.serving).await?;
    assert_eq!(cluster.enrol("p", 2).await?.name().as_str(), "p1");
    Ok(())
}

async fn a_wave_passes_after_its_settle_time_and_halts_at_its_timeout(database: Database) -> Result<()> {
    let cluster = Cluster::new(database, &with_motd("one")).await?;
    let mut nodes = [cluster.connect("n1", 1).await?, cluster.connect("n2", 2).await?];
    for (node, name) in nodes.iter_mut().zip(["n1", "n2"]) {
        let update = node.update().await?;
        node.report(&update, "files", "/etc/motd", StepState::Ok).await?;
        cluster.until(name, |status| status.state() == NodeState::Ready).await?;
    }
    let batch = Batch { size: 1, is_percent: false, timeout_seconds: 900, settle_ms: Some(60_000) };
    cluster.apply(&with_motd("two"), Some(batch)).await?;
    let update = nodes[0].update().await?;
    nodes[0].report(&update, "files", "/etc/motd", StepState::Ok).await?;

    let mut judge = WaveJudge::new(RolloutKind::Apply);
    let mut after = async |seconds: u32| {
        cluster.advance(SECOND * seconds);
        judge.look(&cluster.operated).await?;
        let Some(rollout) = cluster.operated.snapshot().rollout.clone() else { bail!("the rollout is over") };
        Ok((rollout.wave, rollout.halted))
    };
    assert_eq!([after(0).await?, after(59).await?, after(1).await?], [(1, None), (1, None), (2, None)]);
    assert_eq!(nodes[1].update().await?.generation, 2);
    assert_eq!([after(0).await?, after(899).await?], [(2, None), (2, None)]);
    let halted = "n2 did not turn ready in 15m: has yet to take generation 2";
    assert_eq!(after(1).await?, (2, Some(halted.into())));
    Ok(())
}

async fn a_write_that_fails_has_no_effect(database: Database) -> Result<()> {
    let cluster = Cluster::new(database, "").await?;
    let (core, event) = (&cluster.operated, || Actor::Controller.event(EventKind::OperatorRemove, "ada", ""));
    let removals = core.signals.operator_removed.subscribe();
    let failed = core.commit::<()>(move |db| {
        Box::pin(async move {
            db.record(&event()).await?;
            bail!("on second thought")
        })
    });
    assert!(failed.await.is_err() && !removals.has_changed()?);
    core.record(event()).await?;
    assert!(removals.has_changed()?);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run make test as root"]
async fn nothing_is_written_to_a_newer_schema() -> Result<()> {
    let cluster = Cluster::new(Database::Postgres, "").await?;
    cluster.sql("INSERT INTO schema_versions (version) VALUES (99)")?;
    let refused = cluster.operated.record(Actor::Controller.event(EventKind::Backup, "", "")).await.unwrap_err();
    assert!(refused.to_string().contains("its schema is version 99"), "{refused}");
    assert_eq!(cluster.sql("SELECT COUNT(*) FROM events WHERE kind = 'backup'")?, "0");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run make test as root"]
async fn a_commit_whose_reply_is_lost_still_has_its_effects() -> Result<()> {
    let cluster = Cluster::new(Database::Postgres, "").await?;
    // The commit is made, and then waits for a standby that does not exist.
    cluster.sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")?;
    cluster.sql("SELECT pg_reload_conf(), pg_sleep(1)")?;
    let cut = async {
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        while cluster.sql(end)?.is_empty() {
            sleep(SECOND / 10).await;
        }
        anyhow::Ok(())
    };
    let (applied, cut) = tokio::join!(cluster.apply("nodes: {n1: {}}", None), timeout(PATIENCE, cut));
    cut??;
    assert!(applied.is_err());
    timeout(PATIENCE, cluster.operated.snapshots().wait_for(|snapshot| snapshot.generation == 2)).await??;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run make test as root"]
async fn a_command_between_controllers_cannot_be_read_forged_or_repeated() -> Result<()> {
    let cluster = Cluster::new(Database::Postgres, "nodes: {n1: {}}").await?;
    let mut node = cluster.connect("n1", 1).await?;
    let (from, to) = (cluster.operated.store.controller, cluster.serving.store.controller);
    let command = |id: u64| {
        let request = CommandRequest { id, words: vec!["hunter2".into()], ..CommandRequest::default() };
        Relay { sequence: id, names: vec!["n1".into()], request: Some(request), result: None }
    };
    let hear = |from, sealed: &[u8]| relay::hear(&cluster.serving, from, sealed);
    let sealed = relay::seal(&cluster.operated, to, &command(1))?;
    assert!(!String::from_utf8_lossy(&sealed).contains("hunter2"));
    assert!(hear(from, &command(7).encode_to_vec()).is_err() && hear(from ^ 1, &sealed).is_err());
    hear(from, &sealed)?;
    assert!(hear(from, &sealed).is_err() && relay::hear(&cluster.operated, from, &sealed).is_err());
    hear(from, &relay::seal(&cluster.operated, to, &command(2))?)?;
    assert_eq!([node.command().await?.id, node.command().await?.id], [1, 2]);
    Ok(())
}

fn request(body: &str) -> ApplyRequest {
    let text = format!("version: 1\ncluster: c\ncontroller: {{addresses: [10.0.0.200]}}\n{body}");
    ApplyRequest { file_name: "muster.yaml".into(), text, ..ApplyRequest::default() }
}
