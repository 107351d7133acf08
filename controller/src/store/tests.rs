//! Each case runs on SQLite and on a real PostgreSQL.

use std::time::Duration;

use anyhow::anyhow;
use muster_inventory::{AccountIds, Source};
use muster_proto::{
    NodeName,
    v1::{Event, Facts, Report},
};

use super::{value::values, *};
use crate::{
    audit::{Actor, EventKind},
    identity::{
        NodeKey,
        operators::{Operator, Role},
    },
    model::{
        AccountRow, Baseline, DirectoryRow, Domain, GenerationRow, HoldRow, HostKeyRow, Job, Move, NodeRow, ProvenTpm,
        Reason, RefusalRow, RolloutKind, RolloutRow, Task, Turn,
    },
};

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

fn key(byte: u8) -> NodeKey {
    let mut bytes = [byte; 65];
    bytes[0] = 4;
    NodeKey::from_bytes(&bytes).unwrap()
}

async fn write(
    store: &Store,
    work: impl for<'a> FnOnce(&'a mut Transaction) -> Work<'a, Result<()>> + Send + 'static,
) -> Result<()> {
    store.writer.write(work, |_| ()).await.map(drop)
}

async fn embedded(file: &tempfile::NamedTempFile) -> Result<Store> {
    let store = Store::open(file.path(), &Clock::default()).await?;
    write(&store, |db| Box::pin(async { db.create_cluster(&name("test"), b"\0keys").await })).await?;
    Ok(store)
}

#[tokio::test]
async fn on_sqlite() -> Result<()> {
    each_case(&embedded(&tempfile::NamedTempFile::new()?).await?).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run make test as root"]
async fn on_postgresql() -> Result<()> {
    let server = crate::tests::start_postgres()?;
    let (url, file) = (server.url().parse()?, tempfile::NamedTempFile::new()?);
    let mut destination = Destination::open(&url).await?;
    destination.fill(&embedded(&file).await?.reader, &Actor::Controller.event(EventKind::Migrate, "", "")).await?;
    destination.commit().await?;
    let store = Store::connect(&url, &Clock::default()).await?;
    each_case(&store).await?;

    let copy = tempfile::NamedTempFile::new()?;
    store.reader.copy_to(copy.path()).await?;
    let copy = Store::open(copy.path(), &Clock::default()).await?;
    for (table, _) in copy.reader.read().await?.tables().await? {
        let select = format!("SELECT * FROM {table} ORDER BY 1");
        let rows = async |store: &Store| store.reader.read().await?.all::<Vec<value::Value>>(&select, values![]).await;
        assert!(!rows(&store).await?.is_empty(), "no case fills {table}");
        assert_eq!(rows(&copy).await?, rows(&store).await?, "{table}");
    }
    Ok(())
}

async fn each_case(store: &Store) -> Result<()> {
    write(store, |db| Box::pin(generations_and_waves(db))).await?;
    write(store, |db| Box::pin(names_and_reports(db))).await?;
    write(store, |db| Box::pin(keys_and_secrets(db))).await?;
    write(store, |db| Box::pin(hosted_directory(db))).await?;
    write(store, |db| Box::pin(rotation(db))).await?;
    write(store, |db| Box::pin(refusals_push_out_only_each_other_and_no_id_comes_back(db))).await?;
    a_failed_write_undoes_itself_alone(store).await
}

async fn generations_and_waves(db: &mut Transaction) -> Result<()> {
    let source = Source::new("a.yaml".into(), "é\0".into(), [("f".into(), vec![0, 255])].into());
    db.mark_restored(5, 9).await?;
    db.set_move(Some(&Move { node: "bastion".into(), is_done: true })).await?;
    db.set_rejected_account(b"digest").await?;
    let row = db.cluster().await?;
    assert_eq!((row.paused, row.lost_time, row.rejected_account), (true, Some((5, 9)), Some(b"digest".into())));
    assert!(row.moved.is_some_and(|moved| moved.is_done));
    let generation = GenerationRow { number: 7, note: "nul\0".into(), repeats: Some(5), ..GenerationRow::default() };
    db.add_generation(&generation, &source).await?;
    let stored = db.generations().await?.remove(0);
    assert_eq!((db.source(7).await?, &*stored.note, stored.repeats), (source, "nul\u{fffd}", Some(5)));
    assert!(!db.cluster().await?.paused);

    let turns = [(name("n1"), Turn { wave: 2, generation: 6, is_judged: true, baseline: Baseline::default() })].into();
    let apply = RolloutRow { job: None, wave: 1, timeout: Duration::from_secs(60), settle: None, halted: None, turns };
    let reboot = RolloutRow { job: Some(Job::new(3, Task::Reboot, "ann".into(), "n1".into())), ..apply.clone() };
    db.put_rollout(RolloutKind::Apply, Some(&apply)).await?;
    db.put_rollout(RolloutKind::Maintenance, Some(&reboot)).await?;
    db.put_rollout(RolloutKind::Agent, None).await?;
    assert!(db.generations().await?[0].is_partial);
    db.move_rollout(&RolloutRow { wave: 2, halted: Some("why".into()), ..reboot.clone() }, &[name("n1")]).await?;
    let stored = db.rollout(RolloutKind::Maintenance).await?.unwrap();
    assert_eq!((stored.wave, stored.halted.as_deref(), stored.turns["n1"].is_judged), (2, Some("why"), false));
    assert_eq!(stored.job, reboot.job);

    db.mark_restored(0, 1).await?;
    assert!(db.rollout(RolloutKind::Maintenance).await?.is_none());
    let stored = db.rollout(RolloutKind::Apply).await?.unwrap();
    assert_eq!((stored.kept_generations(), stored.turns["n1"].is_judged), ([6].into(), true));

    let hold = HoldRow { who: "ann".into(), reason: "disk".into(), held_at: 1, held_until: None };
    for (node, held_until) in [("n1", None), ("n1", Some(9)), ("n2", None), ("n3", None)] {
        db.put_hold(&name(node), &HoldRow { held_until, ..hold.clone() }).await?;
    }
    db.delete_node(&name("n3")).await?;
    let expected = [(name("n1"), HoldRow { held_until: Some(9), ..hold.clone() }), (name("n2"), hold)];
    assert_eq!(db.holds().await?, expected.into());
    Ok(())
}

async fn names_and_reports(db: &mut Transaction) -> Result<()> {
    let (n1, pool) = (name("n1"), name("p"));
    db.put_pool(&pool, b"pool").await?;
    for (position, member) in [(1, "p10"), (0, "p9"), (2, "gone")] {
        db.put_node(&NodeRow { pool: Some("p".into()), position, ..NodeRow::new(name(member), vec![], None) }).await?;
    }
    db.delete_node(&name("gone")).await?;
    let mut row = NodeRow::new(n1.clone(), b"seed".into(), Some(3));
    db.put_node(&row).await?;
    (row.enrolment.key, row.address) = (Some(key(1)), Some([10, 0, 0, 1].into()));
    db.put_node(&row).await?;
    db.raise_revisions(std::slice::from_ref(&n1)).await?;
    let stored = db.node_with_key(&key(1)).await?.unwrap();
    assert_eq!((stored.revision, stored.enrolment.armed_at, stored.address), (1, Some(3), row.address));
    assert_eq!(
        (db.nodes().await?.len(), db.pool_members().await?.len(), db.known_nodes().await?.addresses.len()),
        (3, 0, 1)
    );
    assert_eq!(db.lowest_free_name(&pool).await?.unwrap().name, name("p9"));
    assert_eq!((db.token_seed(&pool).await?, db.token_seed(&name("p9")).await?), (Some(b"pool".into()), None));
    db.ban(&key(2), &n1, 4).await?;
    assert_eq!((db.is_banned(&key(1)).await?, db.is_banned(&key(2)).await?), (false, true));
    assert_eq!((db.record_reset(&n1, "id").await?, db.record_reset(&n1, "id").await?), (true, false));

    let report = |generation| Report { generation, ..Report::default() };
    assert!(!db.put_report((&n1, &key(2)), &report(1), None, 1).await?);
    assert!(db.put_report((&n1, &key(1)), &report(u64::MAX), Some("broke".into()), 2).await?);
    assert_eq!(db.highest_reported_generation(99).await?, 0);
    db.put_report((&n1, &key(1)), &report(4), None, 3).await?;
    db.put_facts(&key(1), &Facts { cpus: 2, ..Facts::default() }).await?;
    assert_eq!((db.reports(None).await?["n1"].reported_at, db.last_error("n1").await?), (3, Some(("broke".into(), 2))));
    assert_eq!((db.highest_reported_generation(99).await?, db.facts("n1").await?.unwrap().cpus), (4, 2));

    let refusal = |refused_at| RefusalRow { reason: Reason::Other("no".into()), source: "::1".into(), refused_at };
    for (time, is_news) in [(100, true), (130, false), (200, true)] {
        assert_eq!(db.record_refusal("n1", &refusal(time)).await?, is_news);
    }
    assert_eq!(db.refusals(Some("n1")).await?["n1"].refused_at, 200);
    db.note_computer_account(&n1).await?;
    db.queue_disable(&n1).await?;
    assert_eq!(db.accounts_to_disable().await?, [n1]);
    Ok(())
}

async fn keys_and_secrets(db: &mut Transaction) -> Result<()> {
    for (seed, sealed_rsa) in [(1, None), (2, Some(vec![2])), (3, Some(vec![3]))] {
        db.fill_host_keys(&HostKeyRow { owner: "n1".into(), seed: vec![seed], sealed_rsa }).await?;
    }
    let row = db.host_keys("n1").await?.unwrap();
    assert_eq!((row.seed, row.sealed_rsa, db.host_key_owners().await?["n1"]), (vec![1], Some(vec![2]), true));
    for public_key in ["a", "B", "a"] {
        db.revoke_host_key(public_key, "n1", 1).await?;
    }
    assert_eq!(db.revoked_host_keys().await?, [("B".into(), "n1".into()), ("a".into(), "n1".into())]);
    let secret = "word".parse()?;
    db.put_secret(&secret, b"old", 1).await?;
    db.put_secret(&secret, b"", 2).await?;
    assert_eq!((db.sealed_secret(&secret).await?, db.secret_times().await?["word"]), (Some(vec![]), 2));
    db.mark_restored(0, 2).await?;
    assert_eq!((db.secret_times().await?["word"], db.is_any_node_unheard_since(2).await?), (1, true));

    let (n1, held) = (name("n1"), ["word".to_owned()].into());
    db.add_holder(Holding::Exposed, &n1, &held).await?;
    db.shelve_exposures("word", "first").await?;
    db.put_secret(&secret, b"second", 3).await?;
    db.revive_exposures("word", "second").await?;
    assert!(db.holders(Holding::Exposed).await?.is_empty());
    db.revive_exposures("word", "first").await?;
    assert_eq!(db.secrets_of(Holding::Exposed, &n1).await?, held);
    for holding in [Holding::Given, Holding::Lost] {
        db.add_holder(holding, &n1, &held).await?;
        assert_eq!(db.holders(holding).await?["word"], std::slice::from_ref(&n1));
    }
    db.mark_printed(&n1).await?;
    assert_eq!(db.printed_tokens().await?, [n1].into());
    let ids = AccountIds([(("user".into(), "ada".into()), 1000)].into());
    db.put_account_ids(&ids).await?;
    assert!(db.account_ids().await? == ids);

    let (pool, name, elevation) = (Some(name("burst")), "ada".parse()?, Some((Role::Admin, 9)));
    let (role, may_elevate_to, key) = (Role::Reader, Some(Role::Admin), Some(key(3)));
    db.put_operator(&Operator {
        roots_behind: 2,
        name,
        role,
        may_elevate_to,
        token_digest: vec![1],
        key,
        expires_at: 5,
        elevation,
        pool,
    })
    .await?;
    let ada = db.operator("ada").await?.unwrap();
    assert_eq!((ada.role, ada.key, ada.elevation, db.operators().await?.len()), (role, key, elevation, 1));
    assert_eq!(ada.pool.as_ref().map(|pool| pool.as_str()), Some("burst"));
    Ok(())
}

async fn rotation(db: &mut Transaction) -> Result<()> {
    let (waiting, tpm) =
        (name("waiting"), ProvenTpm { key: muster_inventory::TpmKey([5; 32]), attestation_key: [4; 65] });
    let mut row = NodeRow::new(waiting.clone(), b"old".to_vec(), Some(1));
    db.put_node(&row).await?;
    db.mark_printed(&waiting).await?;
    db.retire_tokens().await?;
    db.replace_seed("waiting", b"new").await?;
    assert_eq!(
        (db.retired_seeds(&waiting).await?, db.token_seed(&waiting).await?),
        (vec![b"old".to_vec()], Some(b"new".to_vec()))
    );
    assert!(db.names_due_with_retired_tokens().await?.contains(&waiting));
    db.admit_key(&waiting, "0f").await?;
    assert!(db.is_admitted(&waiting, "0f").await? && !db.is_admitted(&name("n1"), "0f").await?);

    (row.enrolment.key, row.tpm) = (Some(key(9)), Some(tpm.into()));
    db.put_node(&row).await?;
    db.put_root_mark(&key(9), u32::MAX).await?;
    db.put_key_mark(&key(9), 7).await?;
    let stored = db.node_with_tpm(&tpm.key).await?.unwrap();
    assert_eq!((stored.tpm.as_deref(), stored.root_mark, stored.key_mark), (Some(&tpm), u32::MAX, 7));
    assert!(!db.names_due_with_retired_tokens().await?.contains(&waiting));
    Ok(())
}

async fn hosted_directory(db: &mut Transaction) -> Result<()> {
    let (holders, outdated) = ([name("n1")].into(), [name("p9")].into());
    let domain = Domain { name: "lab.example".into(), founding: "first".into(), holders, outdated };
    db.put_domain(&domain).await?;
    let ada =
        AccountRow { is_group: false, id: 2_000_000_001, is_locked: true, lock_serial: 1 << 40, password_serial: 2 };
    for ada in [AccountRow::default(), ada] {
        let (before, accounts) = (db.directory().await?, [("ada".parse()?, ada)].into());
        let after = DirectoryRow { founding: "first".into(), serial: ada.lock_serial, last_id: ada.id, accounts };
        db.put_directory_accounts(&before, &after).await?;
        assert_eq!(db.directory().await?, after);
    }
    assert_eq!(db.domain().await?, domain);
    Ok(())
}

async fn refusals_push_out_only_each_other_and_no_id_comes_back(db: &mut Transaction) -> Result<()> {
    let (event, start) = (|kind| Actor::Controller.event(kind, "n1", ""), db.last_event_id().await?);
    for kind in [EventKind::Apply, EventKind::Refusal, EventKind::Refusal, EventKind::Refusal] {
        db.record(&event(kind)).await?;
    }
    let all = EventFilter { ids: (start, u64::MAX), since: 0, kinds: vec![], limit: 9, keeps_latest: true };
    let ids = |events: Vec<Event>| events.iter().map(|event| event.id - start).collect::<Vec<_>>();
    db.prune_events(0, 2).await?;
    assert_eq!((ids(db.events(&all).await?), ids(db.refusal_events("n1", 1).await?)), (vec![1, 3, 4], vec![4]));
    db.prune_events(i64::MAX, 2).await?;
    db.record(&event(EventKind::Apply)).await?;
    assert_eq!(ids(db.events(&all).await?), [4, 5]);
    assert_eq!(ids(db.events(&EventFilter { kinds: vec!["apply".into()], keeps_latest: false, ..all }).await?), [5]);
    Ok(())
}

/// They queue up together, and so share a commit.
async fn a_failed_write_undoes_itself_alone(store: &Store) -> Result<()> {
    let put = |pool: &'static str, ending: u8| {
        write(store, move |db| {
            Box::pin(async move {
                db.put_pool(&name(pool), b"seed").await?;
                match ending {
                    0 => Ok(()),
                    1 => Err(anyhow!("on second thought")),
                    _ => db.run("INSERT INTO pools VALUES ($1, $2)", values![pool, vec![0_u8]]).await,
                }
            })
        })
    };
    let outcomes = tokio::join!(put("a", 0), put("b", 1), put("c", 2), put("d", 0));
    assert!(matches!(outcomes, (Ok(()), Err(_), Err(_), Ok(()))), "{outcomes:?}");
    assert_eq!(store.reader.read().await?.pool_seeds().await?.into_keys().collect::<Vec<_>>(), ["a", "d", "p"]);
    Ok(())
}
