//! `muster logs`.

use anyhow::Result;
use muster_proto::v1::{LogLine, Named};

use super::{
    Output, Target,
    screen::{BAD, BUSY, FAINT, PLAIN, Screen},
};
use crate::words;

#[derive(clap::Args)]
pub struct Options {
    node: String,
    /// Print only this many of the most recent lines. An agent keeps 200
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
}

pub async fn run(target: &Target, Options { node, lines }: Options, output: Output) -> Result<()> {
    let mut log = target.call(async |client| client.get_log(Named { name: node }).await).await?;
    log.lines.drain(..log.lines.len().saturating_sub(lines.unwrap_or(usize::MAX)));
    let screen = Screen::stdout();
    let row = |LogLine { time_ms, level, text }: &LogLine| {
        let style = match level.as_str() {
            "error" => BAD,
            "warn" => BUSY,
            _ => PLAIN,
        };
        let time = screen.paint(FAINT, words::timestamp(time_ms / 1000));
        format!("{time}  {}\n", screen.paint(style, format_args!("{level:5}  {text}")))
    };
    output.result(&log, || log.lines.iter().map(row).collect())
}
