//! `muster reboot` and `patch`, on sandboxes whose agents exit in place of a reboot. The lab has real ones.

use std::{collections::HashSet, fs};

use anyhow::{Context, Result};
use muster_tests::sandbox::{Process, assert_has, until};

use crate::running::Running;

/// A drain lasts while the machine has `/job`. All machines write to one log, two levels up.
const DRAIN: &str = r#"
    drain:
      run: [sh, -c, 'echo drain {{ node.name }} >>../../log; while [ -e job ]; do sleep 0.1; done']
      undo: [sh, -c, 'echo undo {{ node.name }} >>../../log']"#;

struct Site {
    running: Running,
    /// These do not come back from a reboot.
    dead: HashSet<usize>,
}

impl Site {
    fn new(nodes: &str, count: usize, drain: &str) -> Result<Self> {
        let body =
            format!("nodes: {{{nodes}}}\nroles:\n  all:\n    files: {{/d/f: {{content: x}}}}{DRAIN}\n      {drain}");
        Ok(Self { running: Running::obedient(&body, count)?, dead: HashSet::new() })
    }

    fn log(&self) -> String {
        fs::read_to_string(self.running.cluster.path("log")).unwrap_or_default().lines().collect::<Vec<_>>().join(", ")
    }

    fn start(&self, arguments: &str) -> Result<Process> {
        let cluster = &self.running.cluster;
        let log = cluster.path(format!("command-{}.log", fastrand::u64(..)));
        Process::start(&mut cluster.command(&format!("{arguments} --settle 0"))?, log)
    }

    /// Boots each machine that has gone down, until this holds.
    fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        let outcome = until(what, || {
            for (index, machine) in self.running.machines.iter().enumerate() {
                if !self.running.agents[index].is_running() && !self.dead.contains(&index) {
                    let log = self.running.cluster.path("log");
                    let mut log = fs::File::options().append(true).open(log)?;
                    std::io::Write::write_all(&mut log, format!("boot n{}\n", index + 1).as_bytes())?;
                    self.running.agents[index] = machine.start_obedient()?;
                }
            }
            holds(self)
        });
        outcome.with_context(|| format!("{}\n{}", self.log(), self.running.cluster.ok("status").unwrap_or_default()))
    }

    /// Returns what it printed.
    fn finish(&mut self, mut command: Process, code: i32) -> Result<String> {
        self.until("the command has ended", |_| Ok(!command.is_running()))?;
        assert_eq!(command.exit_code()?, Some(code), "{}", command.log());
        Ok(command.log())
    }

    fn exits(&mut self, code: i32, arguments: &str) -> Result<String> {
        let command = self.start(arguments)?;
        self.finish(command, code)
    }

    fn until_status(&mut self, part: &str) -> Result<()> {
        self.until(part, |site| Ok(site.running.cluster.ok("status")?.contains(part)))
    }
}

#[test]
fn each_node_reboots_once_in_its_order_though_the_terminal_and_the_controller_are_killed() -> Result<()> {
    let nodes =
        "n1: {ip: 127.0.0.1}, 'n[2-3]': {}, n4: {config: {exports: {/srv: {to: [10.0.0.0/8]}}}}, n5: {}, n6: {}";
    let mut site = Site::new(nodes, 5, "")?;
    let cluster = &mut site.running.cluster;
    cluster.controller = format!("{{addresses: ['{}', n1]}}", cluster.address);
    let inventory = fs::read_to_string(cluster.path("muster.yaml"))?;
    cluster.apply(inventory.splitn(4, '\n').last().unwrap_or_default())?;
    cluster.wait("n[1-5]")?;
    cluster.ok("hold n5 --reason disk")?;
    site.running.machines[2].write("/job", "")?;

    let watcher = site.start("reboot @all --batch 2")?;
    site.until_status("reboot, wave 2 of 3: n2 drained, n3 draining")?;
    assert_has(&watcher.log(), "these are held, and are passed over: n5");
    assert_has(&site.running.cluster.exits(1, "patch n2")?, "is not over; let it end, or run `muster reboot --cancel`");
    drop(watcher);
    site.running.daemon = None;
    fs::remove_file(site.running.machines[2].path("/job"))?;
    site.running.daemon = Some(site.running.cluster.serve()?);
    site.until(
        "the waves are over",
        |site| Ok(site.running.cluster.json("status")?["maintenance"]["state"] == "done"),
    )?;

    // The two of the second wave may come in either order.
    let expected =
        "drain n4, boot n4, undo n4, drain n, drain n, boot n, boot n, undo n, undo n, drain n1, boot n1, undo n1";
    let mut log: Vec<_> = site.log().replace(['2', '3'], "").split(", ").map(String::from).collect();
    log[5..9].sort();
    assert_eq!(log.join(", "), expected);
    assert_eq!(site.running.cluster.json("status")?["maintenance"]["passed_over"], "n[5-6]");
    assert_eq!(site.running.cluster.ok("drift")?.lines().next(), Some("Nothing was repaired."));
    Ok(())
}

#[test]
fn a_drain_that_times_out_reboots_nothing_and_the_waves_can_go_on() -> Result<()> {
    let mut site = Site::new("'n[1-3]': {}", 3, "timeout: 6s")?;
    site.running.machines[1].write("/job", "")?;
    let said = site.exits(1, "reboot @all --batch 2 -o json")?;
    assert_has(&said, "halted at wave 1 of 2: n2 failed: drain: timed out after 6s");
    assert_has(&said, r#""failed": "n2""#);
    site.until("both are undrained", |site| Ok(site.log().matches("undo").count() == 2))?;
    assert!(!site.log().contains("boot") && !site.log().contains("n3"), "{}", site.log());

    assert_has(&site.exits(0, "reboot @all --batch 2 --allow halted")?, "Rebooted:     n[1,3]\n  Passed over:  n2\n");
    assert!(site.log().ends_with("drain n1, boot n1, undo n1, drain n3, boot n3, undo n3"), "{}", site.log());
    Ok(())
}

#[test]
fn a_node_that_does_not_come_back_halts_the_waves_and_stays_drained_until_it_is_ready() -> Result<()> {
    let mut site = Site::new("'n[1-2]': {}", 2, "")?;
    site.dead.insert(0);
    let why = "halted at wave 1 of 2: n1 did not turn ready in 12s: it has not come back";
    assert_has(&site.exits(1, "reboot @all --wave-timeout 12s")?, why);
    assert_has(&site.running.cluster.ok("status")?, why);

    let broken = &site.running.machines[0];
    fs::remove_dir_all(broken.path("/d"))?;
    broken.write("/d", "in the way")?;
    site.dead.clear();
    site.until_status("1 failed")?;
    assert_eq!(site.log(), "drain n1, boot n1");
    fs::remove_file(site.running.machines[0].path("/d"))?;
    site.until("it is undrained", |site| Ok(site.log().ends_with("undo n1")))?;
    site.exits(0, "reboot @all")?;
    assert_eq!(site.log(), "drain n1, boot n1, undo n1, drain n2, boot n2, undo n2");
    Ok(())
}

#[test]
fn a_patch_reboots_only_where_that_is_needed_and_a_cancellation_undrains() -> Result<()> {
    let mut site = Site::new("'n[1-2]': {}", 2, "")?;
    site.running.machines[1].write("/run/reboot-required", "")?;
    let needs = |site: &Site| {
        site.running.cluster.ok("drift --now")?;
        let facts = site.running.cluster.json("facts -f needs_reboot")?;
        anyhow::Ok(["n1", "n2"].map(|name| facts[name]["needs_reboot"] == true))
    };
    assert_eq!(needs(&site)?, [false, true]);
    assert_has(&site.exits(0, "patch @all")?, "Rebooted:          n2\n  Needed no reboot:  n1\n");
    assert_eq!((site.log().as_str(), needs(&site)?), ("drain n1, undo n1, drain n2, boot n2, undo n2", [false; 2]));

    fs::write(site.running.cluster.path("log"), "")?;
    site.running.machines[0].write("/job", "")?;
    let watcher = site.start("reboot @all")?;
    site.until("it drains", |site| Ok(site.log() == "drain n1"))?;
    // A change of the inventory does not have to wait for a drain.
    let cluster = &site.running.cluster;
    fs::write(
        cluster.path("muster.yaml"),
        fs::read_to_string(cluster.path("muster.yaml"))?.replace("content: x", "content: y"),
    )?;
    cluster.ok("apply muster.yaml --batch 1 --settle 0")?;
    assert_eq!(site.running.machines[0].read("/d/f")?, "y");
    assert_has(&cluster.ok("reboot --cancel")?, "cancelled the reboot at wave 1 of 2");
    assert_has(&site.finish(watcher, 1)?, "the reboot was cancelled");
    site.until("it is undrained", |site| Ok(site.log() == "drain n1, undo n1"))?;
    assert_has(&site.running.cluster.exits(1, "reboot --cancel")?, "no reboot or patch is under way");
    assert_has(&site.running.cluster.ok("events --kind reboot,patch")?, "cancelled at wave 1");
    Ok(())
}

#[test]
fn a_fault_that_all_nodes_share_leaves_only_one_drained() -> Result<()> {
    let mut site = Site::new("'n[1-2]': {}", 2, "")?;
    for machine in &site.running.machines {
        fs::remove_dir_all(machine.path("/d"))?;
        machine.write("/d", "in the way")?;
    }
    assert_has(
        &site.running.cluster.exits(0, "drift --now")?,
        "may have drift that is not repaired; see `muster status`: n[1-2]",
    );
    assert_has(
        &site.exits(1, "reboot @all --wave-timeout 12s")?,
        "halted at wave 1 of 2: n1 did not turn ready in 12s",
    );
    site.until_status("drained until ready; files /d/f")?;
    assert_eq!(site.log(), "drain n1, boot n1");

    let cluster = &site.running.cluster;
    assert_eq!(cluster.ok("undrain @all")?, "n1: ok\nn2: ok: it was not drained\n");
    until("status says so", || Ok(cluster.node("n1")?["maintenance"]["stage"] == "done"))?;
    assert_eq!(site.log(), "drain n1, boot n1, undo n1");
    Ok(())
}

#[test]
fn a_drain_is_undone_after_a_hold_though_the_inventory_has_dropped_it() -> Result<()> {
    let mut site = Site::new("n1: {}", 1, "")?;
    site.running.machines[0].write("/job", "")?;
    let watcher = site.start("reboot n1")?;
    site.until("it drains", |site| Ok(site.log() == "drain n1"))?;
    assert_has(&site.running.cluster.exits(1, "undrain n1")?, "its reboot or patch is under way");
    assert_has(
        &site.running.cluster.exits(0, "hold n1 --reason disk")?,
        "stay drained until `muster unhold` or `muster undrain`: n1",
    );
    assert_has(&site.finish(watcher, 0)?, "Passed over:    n1\n  Still drained:  n1\n");

    let cluster = &site.running.cluster;
    cluster.apply("nodes: {n1: {}}")?;
    cluster.until("n1", "generation", 2)?;
    assert_has(&cluster.ok("status")?, "disk; drained until `unhold` or `undrain`");
    assert_eq!(site.log(), "drain n1");
    cluster.ok("unhold n1")?;
    site.until("it is undrained", |site| Ok(site.log() == "drain n1, undo n1"))
}
