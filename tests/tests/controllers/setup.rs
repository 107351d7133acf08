//! A database as sites provide one: made by an administrator who is no superuser, or behind a pooler.

use std::{fs, net::SocketAddr, process::Command};

use anyhow::{Context, Result};
use muster_tests::{
    command::{Run, printed},
    sandbox::{Cluster, Fleet, Postgres, Process, assert_has, free_address},
};

const BODY: &str = "nodes: {n1: {}}";

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn the_manuals_sql_needs_no_superuser() -> Result<()> {
    let manual = include_str!("../../../docs/controllers.md");
    let sql = manual.split("```sql\n").nth(1).and_then(|rest| rest.split("```").next()).context("no SQL")?;
    // A server that was set up with no locale has this encoding.
    let postgres = Postgres::blank(free_address(), "SQL_ASCII")?;
    for rights in ["CREATEROLE CREATEDB", "CREATEROLE CREATEDB NOINHERIT", "SUPERUSER"] {
        postgres.sql("postgres", &format!("CREATE ROLE admin LOGIN PASSWORD 'admin' {rights}"))?;
        let mut psql = postgres.command("psql")?;
        psql.args(["-Xq", &format!("postgresql://admin:admin@{}/postgres", postgres.address)]);
        assert_eq!(printed(&psql.input(&sql.replace('…', "open/sesame"))?.outcome()?), "", "{rights}");

        let cluster = Cluster::blank()?;
        cluster.apply(BODY)?;
        cluster.ok(&format!("migrate --database {}", postgres.url()))?;
        assert_eq!(cluster.json("status")?["generation"], 1);
        assert_eq!(postgres.sql("postgres", "SELECT has_database_privilege('public', 'muster', 'CONNECT')")?, "f");
        postgres.sql("postgres", "DROP DATABASE muster WITH (FORCE)")?;
        postgres.sql("postgres", "DROP ROLE muster, admin")?;
    }
    Ok(())
}

fn pgbouncer(postgres: &Postgres, address: SocketAddr, settings: &str) -> Result<Process> {
    let (directory, server) = (postgres.dir.path(), postgres.address);
    fs::write(directory.join("users"), "\"muster\" \"open/sesame\"\n")?;
    let configuration = format!(
        "[databases]\nmuster = host={} port={}\n[pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\n\
         user = nobody\nauth_type = scram-sha-256\nauth_file = users\n{settings}\n",
        server.ip(),
        server.port(),
        address.ip(),
        address.port()
    );
    fs::write(directory.join("pgbouncer.ini"), configuration)?;
    let mut command = Command::new("/usr/sbin/pgbouncer");
    let pooler = Process::start(
        command.current_dir(directory).arg("pgbouncer.ini"),
        tempfile::tempdir_in(directory)?.keep().join("log"),
    )?;
    pooler.until_logged("process up")?;
    Ok(pooler)
}

fn url(address: SocketAddr) -> String {
    format!("postgresql://muster:open%2Fsesame@{address}/muster")
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn a_pooler_that_shares_sessions_is_refused_at_the_start() -> Result<()> {
    let (cluster, postgres) = (Cluster::blank()?, Postgres::start(free_address())?);
    cluster.apply(BODY)?;
    for (settings, idle_sessions) in [
        ("pool_mode = transaction", 0),
        ("pool_mode = transaction", 3),
        ("pool_mode = transaction\ndefault_pool_size = 1", 0),
        ("pool_mode = transaction\nserver_round_robin = 1", 2),
        ("pool_mode = transaction\nserver_round_robin = 1", 3),
        ("pool_mode = statement", 0),
    ] {
        let address = free_address();
        let _pooler = pgbouncer(&postgres, address, settings)?;
        if idle_sessions > 0 {
            // Each client keeps its session until all have one.
            let wait = format!(
                "DO $$ BEGIN WHILE (SELECT count(*) FROM pg_stat_activity WHERE usename = 'muster') < {idle_sessions} \
                 LOOP PERFORM pg_stat_clear_snapshot(), pg_sleep(0.05); END LOOP; END $$"
            );
            let client = || postgres.command("psql")?.args(["-Xc", &wait, &url(address)]).run();
            std::thread::scope(|scope| {
                let clients: Vec<_> = (0..idle_sessions).map(|_| scope.spawn(client)).collect();
                clients.into_iter().try_for_each(|client| client.join().unwrap())
            })?;
        }
        assert_has(&cluster.exits(1, &format!("migrate --database {}", url(address)))?, "use session mode");
        assert!(!cluster.path("state/database.url").exists());
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn news_passes_through_a_pooler_in_session_mode() -> Result<()> {
    let (mut fleet, address) = (Fleet::new(2, BODY)?, free_address());
    let pooler = pgbouncer(&fleet.postgres, address, "pool_mode = session")?;
    let machine = fleet.cluster.machine("n1")?;
    fleet.start_with(1, "", &url(address))?;
    let _agent = machine.start()?;
    fleet.ok(1, "wait --timeout 2m")?;
    fleet.start_with(0, "", &url(address))?;
    fleet.cluster.apply("nodes: {n1: {config: {files: {/news: {content: heard}}}}}")?;
    fleet.cluster.wait("n1")?;
    assert_eq!(machine.read("/news")?, "heard");

    // The pooler comes back in another mode, under one controller that runs and one that starts.
    fleet.daemons[0] = None;
    drop(pooler);
    let _pooler = pgbouncer(&fleet.postgres, address, "pool_mode = transaction")?;
    fleet.daemons[1].as_ref().context("it has stopped")?.until_logged("use session mode")?;
    assert_has(&fleet.cluster.exits(1, &format!("serve --listen {}", fleet.addresses[0]))?, "use session mode");
    Ok(())
}
