//! A page can be read and copied from while it changes.

use anyhow::Result;
use muster_proto::v1::{Report, StepState};
use muster_tests::sandbox::{Browser, Cluster, assert_has};
use serde_json::json;

use super::{assert_no_errors, background, go_to, reporting, watch};
use crate::scene::item;

fn select(browser: &Browser, selector: &str) -> Result<()> {
    browser.value(&format!("getSelection().selectAllChildren(document.querySelector({}))", json!(selector))).map(drop)
}

fn failing(steps: &[(&str, &str)]) -> Report {
    let steps = steps.iter().map(|(subject, detail)| item(subject, StepState::Failed, detail, (1, None))).collect();
    Report { generation: 1, steps, ..Report::default() }
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn selected_text_and_a_links_focus_outlast_updates() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-9]': {}}")?;
    let (_daemon, runtime) = (cluster.serve()?, background()?);
    let join = |name, detail| runtime.block_on(reporting(&cluster, name, failing(&[("files /a", detail)])));
    let _first = join("n1", "no space")?;
    let mut second = join("n2", "read-only")?;
    let (_dashboard, browser) = watch(&cluster)?;
    let selection = || browser.value("getSelection().toString()");

    // The second row overtakes the first, and both its names and its count change.
    browser.until_texts(".causes a", &["n1", "n2", "n[3-9]"])?;
    browser.value("document.querySelector('.causes tr:nth-child(2) a').focus()")?;
    select(&browser, ".causes tr:nth-child(2) td:last-child")?;
    let _third = join("n3", "read-only")?;
    browser.until_texts(".causes a", &["n[2-3]", "n1", "n[4-9]"])?;
    assert_eq!(selection()?, "files /a: read-only");
    assert_eq!(browser.value("document.activeElement.textContent")?, "n[2-3]");

    // Seven newer events would push this one out.
    browser.until_text(".latest tr", "enrol\t\nn3")?;
    select(&browser, ".latest .long")?;
    (0..7).try_for_each(|_| cluster.ok("reset n9").map(drop))?;
    browser.until_texts(".latest .reset", &["reset"; 7])?;
    assert_eq!(selection()?, "n3");

    go_to(&browser, "nodes/n2")?;
    browser.until_text(".steps", "read-only")?;
    select(&browser, ".steps td:last-child")?;
    runtime.block_on(second.report(failing(&[("disks /b", "missing"), ("files /a", "read-only")])))?;
    browser.until_text(".standing", "missing")?;
    assert_eq!(selection()?, "read-only");
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_long_path_is_shown_whole() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let (_daemon, runtime) = (cluster.serve()?, background()?);
    let path = format!("/opt{}/the_end.conf", "/a_directory_with_a_long_name".repeat(6));
    let _session = runtime.block_on(reporting(&cluster, "n1", failing(&[(&format!("files {path}"), "no space")])))?;
    let (_dashboard, browser) = watch(&cluster)?;
    for (page, selector) in [("", ".causes"), ("?find=n1", ".found"), ("nodes/n1", ".steps")] {
        go_to(&browser, page)?;
        browser.until_text(selector, "no space")?;
        assert_has(&browser.text(selector)?, &path);
        let cut = "[...document.querySelectorAll('html, main *')].filter(it => it.scrollWidth > it.clientWidth + 1)";
        assert_eq!(browser.value(&format!("{cut}.map(it => it.outerHTML)"))?, json!([]));
    }
    assert_no_errors(&browser)
}
