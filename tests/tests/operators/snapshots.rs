//! What `status`, `show` and `facts` print for the usual failures, among 5,000 nodes. `UPDATE_EXPECT=1` rewrites the
//! files in `snapshots/`.

use anyhow::Result;
use expect_test::expect_file;
use muster_tests::sandbox::assert_has;

use crate::scene::Scene;

fn without_times(text: &str) -> String {
    let mut text = text.to_owned();
    let is_time = |text: &str, end: usize| {
        text.get(end.saturating_sub(9)..end)
            .is_some_and(|clock| clock.starts_with('T') && clock.matches(':').count() == 2)
    };
    while let Some((end, _)) = text.match_indices('Z').find(|(end, _)| is_time(&text, *end)) {
        text.replace_range(end - 19..=end, "TIME");
    }
    while let Some((before, rest)) = text.split_once("last seen ") {
        text = format!("{before}LAST SEEN{}", rest.split_once(" ago").map_or(rest, |(_, after)| after));
    }
    text
}

#[test]
fn the_usual_failures() -> Result<()> {
    // Its threads keep the nodes' streams alive while commands run.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let scene = runtime.block_on(Scene::set())?;
    let transcript = |commands: &[&str]| {
        let run = |command: &&str| Ok(format!("$ muster {command}\n{}\n", without_times(&scene.cluster.ok(command)?)));
        commands.iter().map(run).collect::<Result<String>>()
    };
    expect_file!["snapshots/status.txt"].assert_eq(&transcript(&[
        "status",
        "status cpu[0001-0002]",
        "status --only failed",
        "status cpu0001,gpu[1-3],nfs1 --role compute --only ready,converging",
    ])?);
    expect_file!["snapshots/facts.txt"].assert_eq(&transcript(&["facts", "facts gpu[1-4] --fields gpus.model,os"])?);
    assert_eq!(scene.cluster.json("facts gpu3 --fields cpus")?, serde_json::json!({"gpu3": {"cpus": 8}}));
    assert_has(&scene.cluster.exits(2, "facts --fields kernal")?, "did you mean `kernel`?");
    assert_has(&scene.cluster.exits(2, "status gpu1 --role comput")?, "did you mean `compute`?");
    assert_has(&scene.cluster.exits(2, "status --state failed")?, "--only failed");

    // The bars of a node that is stuck move with the time.
    let shown = transcript(&["show login1", "show far1", "show twin1", "show old1", "show nfs2"])?
        + &transcript(&["show nfs1", "show cpu0001"])?.replace(['·', '━'], "-");
    expect_file!["snapshots/show.txt"].assert_eq(&shown);
    Ok(())
}
