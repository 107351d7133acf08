//! The dashboard in a real Chromium.

mod events;
mod freshness;
mod overview;
mod reading;
mod search;

use anyhow::Result;
use muster_proto::v1::Report;
use muster_tests::{
    command::Run,
    sandbox::{Browser, Cluster, Dashboard, RawNode, RawSession, until},
};
use tokio::runtime::{Builder, Runtime};

use crate::terminal::{answer_with_hostile_logs, hostile_node};

/// A browser on the first page of the cluster's dashboard.
fn watch(cluster: &Cluster) -> Result<(Dashboard, Browser)> {
    let (dashboard, browser) = (Dashboard::start(cluster)?, Browser::start(&[])?);
    browser.open(&dashboard.url())?;
    browser.until_text("button.ready", "ready")?;
    Ok((dashboard, browser))
}

fn go_to(browser: &Browser, page: &str) -> Result<()> {
    browser.value(&format!("location.hash = '#/{page}'")).map(drop)
}

#[track_caller]
fn assert_no_errors(browser: &Browser) -> Result<()> {
    assert_eq!(browser.errors()?, [] as [serde_json::Value; 0]);
    Ok(())
}

/// Keeps the streams of raw nodes alive while the test's own thread waits.
fn background() -> Result<Runtime> {
    Ok(Builder::new_multi_thread().worker_threads(1).enable_all().build()?)
}

async fn reporting(cluster: &Cluster, name: &str, report: Report) -> Result<RawSession> {
    let mut node = RawNode::new(cluster, name)?;
    node.enrol().await?;
    let mut session = node.open().await?;
    session.report(Report { generation: 1, ..report }).await?;
    Ok(session)
}

/// Whether the grid's first square has the colour of a state.
fn first_square_is(browser: &Browser, state: &str) -> Result<()> {
    let script = format!(
        "(canvas => '#' + [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data.slice(0, 3)]
            .map(part => part.toString(16).padStart(2, '0')).join('') === getComputedStyle(canvas).getPropertyValue('--{state}').trim()
        )(document.querySelector('canvas'))"
    );
    until(&format!("the square is {state}"), || Ok(browser.value(&script)? == true))
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_browser_watches_a_node_go_from_pending_to_failed_to_ready() -> Result<()> {
    let cluster =
        Cluster::new("nodes: {a1: {config: {files: {/opt/a/f: {content: x}}}}, bad: {}, 'n[0001-9998]': {}}")?;
    let _daemon = cluster.serve()?;
    let (_dashboard, browser) = watch(&cluster)?;
    browser.until_text("button.pending", "10,000")?;
    first_square_is(&browser, "pending")?;
    assert_eq!(browser.value("location.hash")?, "#/");

    let machine = cluster.machine("a1")?;
    machine.write("/opt/a", "in the way")?;
    let _agent = machine.start()?;
    browser.until_text(".causes", "files /opt/a/f")?;
    first_square_is(&browser, "failed")?;
    browser.click("canvas", 2)?;
    browser.until_text(".standing", "failed")?;
    browser.until_text(".log", "files /opt/a/f failed")?;
    std::fs::remove_file(machine.path("/opt/a"))?;
    browser.until_text(".standing h1", "ready")?;
    browser.until_text(".waterfall", "files")?;
    browser.click("#cluster", 5)?;
    first_square_is(&browser, "ready")?;
    browser.until_text(".waterfall", "ready")?;
    browser.type_in("input", "n[0001-9000]")?;
    browser.until_text(".found", "9,000 nodes: n[0001-9000]")?;
    assert_eq!(browser.texts(".found tr")?.len(), 100);
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn what_nodes_and_users_write_stays_text_on_every_page() -> Result<()> {
    let cluster = Cluster::new("nodes: {bad: {}}")?;
    let (_daemon, runtime) = (cluster.serve()?, background()?);
    runtime.spawn(answer_with_hostile_logs(runtime.block_on(hostile_node(&cluster, "bad"))?));
    cluster.command("user-data bad")?.env("SUDO_USER", "<img/src=x>").run()?;
    let (_dashboard, browser) = watch(&cluster)?;
    for (page, selector) in [
        ("", ".causes"),
        ("?find=bad", ".found"),
        ("?find=<img>[", ".found"),
        ("nodes/bad", ".standing"),
        ("nodes/bad", ".steps"),
        ("nodes/bad", ".log"),
        ("events", ".events"),
        ("events?kind=<img>", ".note"),
    ] {
        go_to(&browser, page)?;
        browser.until_text(selector, "<img")?;
        assert_eq!(browser.value("document.querySelectorAll('img, main script').length")?, 0);
        assert_ne!(browser.value("document.title")?, "owned");
    }
    assert_no_errors(&browser)
}
