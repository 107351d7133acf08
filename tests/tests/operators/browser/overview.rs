//! What the first page says of boots, rollouts, warnings and filters.

use anyhow::Result;
use muster_proto::v1::{Report, StepReport, StepState, Timeline};
use muster_tests::sandbox::{Cluster, assert_has};

use super::{assert_no_errors, background, go_to, reporting, watch};
use crate::scene::item;

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_typical_boot_is_the_median_nodes() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-9]': {}}")?;
    let (_daemon, runtime) = (cluster.serve()?, background()?);
    let boot = |number| {
        let (step, ready_ms) = if number <= 2 { ("packages slurmd", 35_000) } else { ("files /etc/motd", 200) };
        let timeline = Timeline { ready_ms: Some(ready_ms), sent_ms: ready_ms, ..Timeline::default() };
        let steps = vec![item(step, StepState::Ok, "", (50, Some(ready_ms)))];
        let report = Report { steps, timeline: Some(timeline), ..Report::default() };
        runtime.block_on(reporting(&cluster, &format!("n{number}"), report))
    };
    let _sessions = (1..=9).map(boot).collect::<Result<Vec<_>>>()?;
    let (_dashboard, browser) = watch(&cluster)?;
    browser.until_texts(".boot span", &["files", "150 ms", "ready", "at 200 ms"])?;
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_halted_rollout_heads_every_page_until_it_is_undone() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {}}")?;
    let _daemon = cluster.serve()?;
    let machines = [cluster.machine("n1")?, cluster.machine("n2")?];
    machines[0].write("/blocked", "")?;
    let _agents = [machines[0].start()?, machines[1].start()?];
    cluster.wait("n[1-2]")?;
    let (_dashboard, browser) = watch(&cluster)?;
    cluster.write("nodes: {'n[1-2]': {config: {files: {/blocked/f: {content: x}}}}}")?;
    cluster.exits(1, "apply muster.yaml --batch 1")?;
    for page in ["", "nodes/n2", "events"] {
        go_to(&browser, page)?;
        browser.until_text("#halts[role=alert]", "halted at wave 1 of 2")?;
        assert_eq!(
            browser.value("document.querySelector('#halts').offsetTop < document.querySelector('main').offsetTop")?,
            true
        );
    }
    cluster.ok("rollback")?;
    browser.until_texts("#halts p", &[])?;
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_filter_is_cleared_when_its_last_node_goes() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {}}")?;
    let _daemon = cluster.serve()?;
    cluster.ok("revoke n2")?;
    let (_dashboard, browser) = watch(&cluster)?;
    let is_first_lit = || {
        Ok(browser.value("document.querySelector('canvas').getContext('2d').getImageData(2, 2, 1, 1).data[3]")? == 255)
    };
    browser.click("button.revoked", 5)?;
    browser.until_texts(".found a", &["n2"])?;
    browser.until("n1 is faded", || is_first_lit().map(|is_lit| !is_lit))?;
    cluster.apply("nodes: {n1: {}}")?;
    browser.until("n1 is lit", is_first_lit)?;
    browser.until_texts(".found, button.revoked, [aria-pressed=true]", &[])?;
    assert_eq!(browser.value("location.hash")?, "#/");
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_warning_is_the_first_of_a_ready_nodes_steps() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let (_daemon, runtime) = (cluster.serve()?, background()?);
    let done = |subject, detail| item(subject, StepState::Ok, detail, (1, Some(2)));
    let steps = vec![done("hostname", ""), StepReport { warns: true, ..done("directory", "away for 1h") }];
    let _session = runtime.block_on(reporting(&cluster, "n1", Report { steps, ..Report::default() }))?;
    let (_dashboard, browser) = watch(&cluster)?;
    go_to(&browser, "nodes/n1")?;
    browser.until_texts(".steps .state", &["warning", "ok"])?;
    assert_has(&browser.text(".steps tr")?, "away for 1h");
    assert_no_errors(&browser)
}
