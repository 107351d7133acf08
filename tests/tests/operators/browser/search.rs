//! Finding a node, and opening it.

use anyhow::Result;
use muster_tests::sandbox::{Browser, Cluster, Dashboard, assert_has};

use super::{assert_no_errors, watch};

const INVENTORY: &str = "
nodes:
  bigmem-gpu1: {ip: 192.0.2.70}
  gpu[1-3,10]: {}
  nfs1: {roles: [storage], ip: 192.0.2.7}
  nfs2: {roles: [storage]}
roles: {storage: }";

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_search_lists_its_nodes_in_words_with_the_exact_name_first() -> Result<()> {
    let cluster = Cluster::new(INVENTORY)?;
    let _daemon = cluster.serve()?;
    let (_dashboard, browser) = watch(&cluster)?;
    for (text, names) in [
        ("gpu1", &["gpu1", "gpu10", "bigmem-gpu1"][..]),
        ("@storage", &["nfs1", "nfs2"]),
        ("gpu[1-3]", &["gpu1", "gpu2", "gpu3"]),
        ("192.0.2.7", &["nfs1", "bigmem-gpu1"]),
    ] {
        browser.type_in("input", text)?;
        browser.until_texts(".found a", names)?;
    }
    assert_eq!(
        browser.texts(".found tr:first-child td")?,
        ["nfs1", "pending", "192.0.2.7", "@storage", "not enrolled"]
    );
    for (text, answer) in [("cpu", "No node matches"), ("gpu[1-", "is not a nodeset")] {
        browser.type_in("input", text)?;
        browser.until_text(".found", answer)?;
    }
    browser.type_in("input", "gpu1\n")?;
    browser.until_text(".standing h1", "gpu1")?;
    assert_eq!(browser.value("location.hash")?, "#/nodes/gpu1");
    browser.value("history.back()")?;
    browser.until_texts(".found a", &["gpu1", "gpu10", "bigmem-gpu1"])?;
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn a_nodes_link_works_in_a_new_tab_and_the_token_is_stored_nowhere_lasting() -> Result<()> {
    let cluster = Cluster::new(INVENTORY)?;
    let _daemon = cluster.serve()?;
    let (dashboard, browser) = watch(&cluster)?;
    browser.type_in("input", "nfs2")?;
    browser.until_texts(".found a", &["nfs2"])?;
    browser.open_in_new_tab(".found a", 5)?;
    browser.until_text(".standing h1", "nfs2")?;
    let kept = browser.value("[location.href, document.cookie, localStorage, document.documentElement.outerHTML]")?;
    assert!(!kept.to_string().contains(&dashboard.token), "{kept}");

    browser.click("#cluster", 5)?;
    browser.until_text(".causes", "pending")?;
    browser.open_in_new_tab("canvas", 2)?;
    browser.until_text(".standing h1", "bigmem-gpu1")?;
    assert_no_errors(&browser)
}

#[test]
#[ignore = "needs Chromium: run make test as root"]
fn without_the_token_there_are_no_counts() -> Result<()> {
    let cluster = Cluster::new(INVENTORY)?;
    let _daemon = cluster.serve()?;
    let (dashboard, browser) = (Dashboard::start(&cluster)?, Browser::start(&[])?);
    for fragment in ["", "#token=00", "#/nodes/gpu1"] {
        browser.open(&format!("http://{}/{fragment}", dashboard.address))?;
        browser.until_text("#trouble", "Open the whole address")?;
        assert_eq!(browser.texts("main, button, #pulse")?, [] as [&str; 0]);
    }
    browser.open(&dashboard.url())?;
    browser.until_text("button.pending", "7 pending")?;
    assert_has(&browser.text("header")?, "generation 1");
    assert_no_errors(&browser)
}
