//! `muster doctor`.

use anyhow::{Result, ensure};
use muster_proto::v1::{Checkup, Finding, Nothing};

use super::{
    Output, Target,
    screen::{BAD, BUSY, FAINT, GOOD, PLAIN, Screen},
};
use crate::{failure::is_final, queries::doctor, words};

pub async fn run(target: &Target, output: Output) -> Result<()> {
    let checkup = match target.call(async |client| client.doctor(Nothing {}).await).await {
        Err(error) if !is_final(&error) => without_controller(target, &error).await,
        checkup => checkup?,
    };
    let screen = Screen::stdout();
    let row = |Finding { check, verdict, detail }: &Finding| {
        let style = match verdict.as_str() {
            "ok" => GOOD,
            "warn" => BUSY,
            "fail" => BAD,
            _ => FAINT,
        };
        screen.hanging(&format!("{}  {check:10}  ", screen.paint(style, format_args!("{verdict:4}"))), detail, PLAIN)
    };
    output.result(&checkup, || checkup.findings.iter().map(row).collect())?;
    let failures = checkup.findings.iter().filter(|finding| finding.verdict == "fail").count();
    ensure!(failures == 0, "{} failed", words::count(failures, "check"));
    Ok(())
}

async fn without_controller(target: &Target, error: &anyhow::Error) -> Checkup {
    if !target.is_remote()
        && let Ok(Some(_lock)) = target.state.try_lock()
    {
        return doctor::unopened(target.state.path(), error).await;
    }
    let finding = Finding { check: "controller".into(), verdict: "fail".into(), detail: format!("{error:#}") };
    Checkup { findings: vec![finding] }
}
