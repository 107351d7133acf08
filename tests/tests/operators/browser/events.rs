//! The page of events.

use anyhow::Result;
use muster_tests::{command::Run, sandbox::Cluster};

use super::{assert_no_errors, go_to, watch};

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn an_apply_behind_hundreds_of_events_is_reached_by_paging_and_by_filters() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let _daemon = cluster.serve()?;
    for number in 1..=230 {
        cluster.command("user-data n1")?.env("SUDO_USER", format!("user{number:03}")).run()?;
    }
    let (_dashboard, browser) = watch(&cluster)?;
    let until_users = |numbers: std::ops::RangeInclusive<u32>| {
        let users: Vec<_> = numbers.rev().map(|number| format!("local:user{number:03}")).collect();
        let shown = || browser.texts(".events tr:has(.user-data) td:nth-child(3)");
        browser.until(&format!("the page has {users:?}"), || Ok(shown()? == users))
    };
    go_to(&browser, "events")?;
    for numbers in [131..=230, 31..=130] {
        until_users(numbers)?;
        browser.click(".older", 5)?;
    }
    until_users(1..=30)?;
    assert_eq!(browser.texts(".events tr:last-child .state, .turns a")?, ["apply", "Newest"]);

    browser.type_in("input", "USER21")?;
    until_users(210..=219)?;
    browser.type_in("select", "apply")?;
    browser.until_text(".events", "No event matches")?;
    browser.click("#generation", 5)?;
    browser.until_texts(".events .state", &["apply"])?;
    assert_no_errors(&browser)
}
