//! What is only remembered is shown as remembered, with its age, and every page recovers by itself.

use anyhow::Result;
use muster_tests::sandbox::{Browser, Cluster, assert_has};

use super::{assert_no_errors, go_to, watch};

fn until_old(browser: &Browser, why: &str) -> Result<()> {
    browser.until_text("#trouble", why)?;
    browser.until_text("#trouble time", " ago")?;
    let age = browser.text("#trouble time")?;
    browser.until("the age grows", || Ok(browser.text("#trouble time")? != age))?;
    assert_eq!(browser.text("#pulse")?, "");
    assert_eq!(browser.value("getComputedStyle(document.querySelector('section')).filter")?, "grayscale(1)");
    Ok(())
}

fn until_live(browser: &Browser) -> Result<()> {
    browser.until_text("#pulse", "live")?;
    browser.until_texts("#trouble, .note", &[])
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn each_page_tells_its_age_while_the_controller_is_frozen_and_recovers() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-4]': {}}")?;
    let daemon = cluster.serve()?;
    let _agent = cluster.machine("n1")?.start()?;
    cluster.wait("n1")?;
    let (_dashboard, browser) = watch(&cluster)?;
    for (page, selector, shown) in
        [("", ".causes", "ready"), ("nodes/n1", ".standing", "ready"), ("events", ".events", "enrol")]
    {
        go_to(&browser, page)?;
        browser.until_text(selector, shown)?;
        daemon.freeze()?;
        until_old(&browser, "The controller does not answer")?;
        assert_has(&browser.text(selector)?, shown);
        daemon.thaw()?;
        until_live(&browser)?;
    }

    daemon.freeze()?;
    go_to(&browser, "nodes/n2")?;
    browser.until_text(".note", "no answer came")?;
    daemon.thaw()?;
    browser.until_text(".standing", "pending")?;
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn node_pages_and_events_go_on_after_a_restart_of_the_controller() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {}}")?;
    let daemon = cluster.serve()?;
    let _agent = cluster.machine("n1")?.start()?;
    let (_dashboard, browser) = watch(&cluster)?;
    go_to(&browser, "nodes/n1")?;
    browser.until_text(".standing h1", "ready")?;
    drop(daemon);
    browser.until_text("#trouble", "The controller is not running")?;
    browser.until_text(".standing", "Last heard")?;
    let daemon = cluster.serve()?;
    browser.until_text(".standing h1", "ready")?;
    until_live(&browser)?;

    go_to(&browser, "events")?;
    browser.until_text(".events table", "enrol")?;
    drop(daemon);
    let _daemon = cluster.serve()?;
    cluster.ok("revoke n2")?;
    browser.until_text(".events table", "revoke")?;
    until_live(&browser)?;
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_frozen_agent_and_a_frozen_or_ended_dashboard_leave_what_was_known_with_its_age() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let _daemon = cluster.serve()?;
    let agent = cluster.machine("n1")?.start()?;
    let (dashboard, browser) = watch(&cluster)?;
    go_to(&browser, "nodes/n1")?;
    browser.until_text(".log", "ready")?;
    agent.freeze()?;
    browser.until_text(".remembered .note", "This is from")?;
    assert_has(&browser.text(".log")?, "ready");
    agent.thaw()?;
    until_live(&browser)?;

    dashboard.process.freeze()?;
    until_old(&browser, "muster ui does not answer")?;
    dashboard.process.thaw()?;
    until_live(&browser)?;
    drop(dashboard);
    until_old(&browser, "muster ui does not answer")?;
    assert_has(&browser.text(".standing")?, "n1");
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn offline_nodes_are_counted_apart_with_since_when() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-4]': {}}")?;
    let _daemon = cluster.serve()?;
    let mut agents =
        ["n1", "n2", "n3"].map(|name| cluster.machine(name)?.start()).into_iter().collect::<Result<Vec<_>>>()?;
    let (_dashboard, browser) = watch(&cluster)?;
    browser.until_texts("button.ready, button.offline", &["3 ready", "0 offline"])?;
    agents.truncate(1);
    browser.until_texts("button.ready, button.offline, button.pending", &["1 ready", "2 offline", "1 pending"])?;
    browser.until_text(".causes", "last heard")?;
    browser.click("button.offline", 5)?;
    browser.until_texts(".found a", &["n2", "n3"])?;
    assert_has(&browser.text(".found tr")?, " ago; was ready");
    browser.click(".found a", 5)?;
    browser.until_text(".standing", " ago. It was ready then")?;
    assert_eq!(browser.texts("h1 .state")?, ["offline"]);
    assert_no_errors(&browser)
}

/// The answers are changed on their way into the page, so this shows only how a fault is drawn.
#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_controllers_fault_heads_every_page() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let _daemon = cluster.serve()?;
    let (_dashboard, browser) = watch(&cluster)?;
    browser.value(
        r#"(real => void (window.fetch = async (...request) => {
            const answer = await real(...request), fault = '"fault":"reports cannot be stored: the disk is full"';
            return new Response((await answer.text()).replace('"fault":""', fault), answer);
        }))(fetch)"#,
    )?;
    for (page, selector) in [("events", ".events"), ("nodes/n1", ".standing"), ("", ".causes")] {
        go_to(&browser, page)?;
        browser.until("the page is drawn", || Ok(!browser.text(selector)?.is_empty()))?;
        browser.until_text("#trouble .fault", "Reports cannot be stored: the disk is full.")?;
        assert_eq!(browser.text("#pulse")?, "");
    }
    assert_no_errors(&browser)
}
