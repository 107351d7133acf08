//! `muster history`, `inventory` and `rollback`.

use anyhow::Result;
use muster_inventory::plain_path;
use muster_proto::v1::{ApplyRequest, Generation, GenerationRequest, Nothing};
use serde_json::json;

use super::{Output, Target, apply};
use crate::{console, failure::bad_input};

pub async fn list(target: &Target, output: Output) -> Result<()> {
    let history = target.call(async |client| client.get_history(Nothing {}).await).await?;
    let row = |Generation { generation, applied_at, note, partial, rolled_back, who, message, commit, uncommitted }: &Generation| {
        let remark = match (partial, rolled_back) {
            (true, _) => " (its waves did not reach every node)",
            (false, true) => " (rolled back)",
            (false, false) => "",
        };
        let commit = commit.as_ref().map(|id| format!("{id:.12}{}", if *uncommitted { "+changes" } else { "" }));
        let commit = commit.unwrap_or_default();
        [generation.to_string(), applied_at.clone(), who.clone(), commit, format!("{note}{remark}"), message.clone()]
    };
    let heading = ["GENERATION", "APPLIED", "BY", "COMMIT", "FROM", "MESSAGE"].map(String::from);
    output.result(&history, || console::table([heading].into_iter().chain(history.generations.iter().map(row))))
}

async fn stored(target: &Target, generation: Option<u64>) -> Result<ApplyRequest> {
    target.call(async |client| client.get_inventory(GenerationRequest { generation }).await).await
}

pub async fn inventory(target: &Target, generation: Option<u64>, file: Option<String>, output: Output) -> Result<()> {
    let ApplyRequest { file_name, text, files, .. } = stored(target, generation).await?;
    if let Some(path) = file {
        let unknown = || {
            bad_input(format!(
                "that generation has no {path}; with `-o json` in place of `--file`, this lists its files"
            ))
        };
        return console::print(
            files.iter().find(|(name, _)| plain_path(name) == plain_path(&path)).ok_or_else(unknown)?.1,
        );
    }
    output.result(&json!({"file": file_name, "text": text, "files": files.keys().collect::<Vec<_>>()}), || text.clone())
}

pub async fn rollback(target: &Target, generation: Option<u64>, mut how: apply::How, output: Output) -> Result<()> {
    let history = target.call(async |client| client.get_history(Nothing {}).await).await?;
    // "The previous" must not change its meaning under another operator's apply.
    how.if_generation = how.if_generation.or(history.generations.last().map(|entry| entry.generation));
    let none = || bad_input("there is no earlier generation that reached every node and was not rolled back; name one");
    let generation = generation.or(history.previous).ok_or_else(none)?;
    let request = ApplyRequest { note: format!("rollback to {generation}"), ..stored(target, Some(generation)).await? };
    console::note(format_args!("Going back to the inventory of generation {generation}."));
    let reply = apply::send(target, request, &how).await?;
    apply::report(target, &reply, output).await
}
