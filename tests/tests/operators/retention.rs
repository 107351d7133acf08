//! Old events go, and a wrong clock makes no event old.

use std::{fs, process::Command};

use anyhow::Result;
use muster_tests::{
    command::Run,
    programs,
    sandbox::{Cluster, Process, until},
};

const DAY: i64 = 86_400;

/// A cluster whose log has an event every `gap` seconds for three times `keep`, and a clock that the test sets.
struct Site {
    cluster: Cluster,
    keep: i64,
}

impl Site {
    fn new(keep: i64, gap: i64) -> Result<Self> {
        let cluster = Cluster::new("nodes: {n1: {}}")?;
        let mut database = cluster.database()?;
        let log = database.transaction()?;
        let (applied_at, count): (i64, _) =
            (log.query_row("SELECT happened_at FROM events", [], |row| row.get(0))?, 3 * keep / gap);
        log.execute("UPDATE events SET id = id + 100000", [])?;
        for back in 1..=count {
            // The margin is for the time that passes in the test.
            let age = if back * gap <= keep * 3 / 4 { "young" } else { "older" };
            let insert = "INSERT INTO events VALUES (?1, ?2, 'controller', '', 'enrol', 'n1', ?3)";
            log.execute(insert, (100_000 - back, applied_at - back * gap, age))?;
        }
        log.commit()?;
        let site = Self { cluster, keep };
        site.set_clock("+0")?;
        Ok(site)
    }

    fn set_clock(&self, offset: &str) -> Result<()> {
        fs::write(self.cluster.path("clock.new"), offset)?;
        Ok(fs::rename(self.cluster.path("clock.new"), self.cluster.path("clock"))?)
    }

    fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = self.cluster.command(arguments)?;
        command.env("LD_PRELOAD", programs::libfaketime()?).env("FAKETIME_TIMESTAMP_FILE", self.cluster.path("clock"));
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        Ok(command)
    }

    fn count(&self, condition: &str) -> Result<i64> {
        let select = format!("SELECT COUNT(*) FROM events WHERE {condition}");
        Ok(self.cluster.database()?.query_row(&select, [], |row| row.get(0))?)
    }

    /// Enough ancient events that the first of them is due however the clock stands. Its end shows that a pass has run.
    fn add_ancient_events(&self) -> Result<()> {
        let insert = "WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 100)
             INSERT OR REPLACE INTO events SELECT id, id * 10000000, 'controller', '', 'enrol', 'n1', '' FROM ids";
        Ok(self.cluster.database()?.execute_batch(insert)?)
    }

    fn until_pruned(&self) -> Result<()> {
        until("the ancient event is pruned", || Ok(self.count("id = 1")? == 0))
    }

    fn serve_until_pruned(&self) -> Result<Process> {
        self.add_ancient_events()?;
        let serve = format!("serve --listen {} --keep-events {}s", self.cluster.address, self.keep);
        let daemon = Process::start(&mut self.command(&serve)?, self.cluster.path("controller.log"))?;
        self.until_pruned().map_err(|error| error.context(daemon.log()))?;
        Ok(daemon)
    }
}

#[test]
#[ignore = "needs libfaketime: run make test as root"]
fn starts_with_the_clock_two_years_fast_erase_nothing_of_the_last_year() -> Result<()> {
    let site = Site::new(365 * DAY, DAY)?;
    let young = site.count("detail = 'young'")?;
    // It runs for weeks with the wrong clock, which is then put right, and later is far behind.
    for (offset, resets) in ["+730d", "+731d", "+750d", "+0", "-3000d", "+0"].into_iter().zip(1..) {
        site.set_clock(offset)?;
        let _daemon = site.serve_until_pruned()?;
        site.command("reset n1")?.run()?;
        let counts = [site.count("detail = 'young'")?, site.count("kind = 'apply'")?, site.count("kind = 'reset'")?];
        assert_eq!(counts, [young, 1, resets], "at {offset}");
    }
    Ok(())
}

#[test]
#[ignore = "needs libfaketime: run make test as root"]
fn a_jump_under_a_running_daemon_erases_nothing_young() -> Result<()> {
    let site = Site::new(1800, 10)?;
    let young = site.count("detail = 'young'")?;
    let _daemon = site.serve_until_pruned()?;
    site.set_clock("+730d")?;
    site.command("reset n1")?.run()?;
    site.add_ancient_events()?;
    site.until_pruned()?;
    assert_eq!(site.count("detail = 'young'")?, young);
    Ok(())
}

#[test]
#[ignore = "needs libfaketime: run make test as root"]
fn with_a_sound_clock_a_new_daemon_prunes_what_is_over_a_year_and_a_week_old() -> Result<()> {
    let site = Site::new(365 * DAY, DAY)?;
    let _daemon = site.serve_until_pruned()?;
    assert_eq!(site.count("kind = 'enrol'")?, 372);
    Ok(())
}
