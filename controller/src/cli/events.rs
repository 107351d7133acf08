//! `muster events`.

use std::time::Duration;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use muster_proto::v1::{Event, EventsRequest};

use super::{
    Output, Target,
    screen::{BOLD, BUSY, FAINT, Screen},
    values::duration,
};
use crate::{audit::EventKind, client::watch::RETRY, console, failure::is_final, summary::abbreviated};

const USUAL_COUNT: u32 = 50;

#[derive(clap::Args)]
pub struct Options {
    /// Keep printing new events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Start with this many of the most recent events [default: 50]
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    last: Option<u32>,
    /// Start this long ago
    #[arg(long, value_name = "D", value_parser = duration, conflicts_with = "last")]
    since: Option<Duration>,
    /// Start after the event with this id. Use 0 for all events
    #[arg(long, value_name = "ID", conflicts_with = "last")]
    after: Option<u64>,
    /// Show only these kinds of event
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = PossibleValuesParser::new(EventKind::WORDS))]
    kind: Vec<String>,
    /// Show only events whose actor, subject or detail contains this text
    #[arg(long, value_name = "TEXT")]
    containing: Option<String>,
}

pub async fn run(target: &Target, options: Options, output: Output) -> Result<()> {
    let Options { follow, last, since, after, kind, containing } = options;
    let after_id = after.or(since.map(|_| 0));
    let mut request = EventsRequest {
        after_id,
        limit: if after_id.is_some() { 0 } else { last.unwrap_or(USUAL_COUNT) },
        kinds: kind,
        containing: containing.unwrap_or_default(),
        within_seconds: since.map(|since| since.as_secs()),
        ..EventsRequest::default()
    };
    let screen = Screen::stdout();
    let line = |event: &Event| match output {
        Output::Json => serde_json::to_string(event).map(|json| json + "\n"),
        Output::Text => Ok(describe(event, screen)),
    };
    loop {
        // Gives whether it is over.
        let session = target.with(async |client| {
            loop {
                let page = client.get_events(request.clone()).await?.into_inner();
                let is_caught_up = page.events.is_empty() || request.after_id.is_none();
                let is_read = console::deliver(page.events.iter().map(line).collect::<Result<String, _>>()?)?;
                (request.after_id, request.limit, request.wait) = (Some(page.last_id), 0, follow);
                if !is_read || is_caught_up && !(follow && page.serving) {
                    return Ok(!is_read || !follow);
                }
            }
        });
        match session.await {
            Ok(true) => return Ok(()),
            Err(error) if !request.wait || is_final(&error) => return Err(error),
            _ => tokio::time::sleep(RETRY).await,
        }
    }
}

fn describe(Event { time, actor, source, kind, subject, detail, .. }: &Event, screen: Screen) -> String {
    let who = if source.is_empty() { actor.clone() } else { format!("{actor} at {source}") };
    let style = if [EventKind::Refusal, EventKind::Denial].iter().any(|it| it.word() == kind) { BUSY } else { BOLD };
    let what =
        [abbreviated(subject, 200), detail.clone()].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>();
    let kind = screen.paint(style, format_args!("{kind:16}"));
    format!("{}  {who:28}  {kind} {}", screen.paint(FAINT, time), what.join(": ")).trim_end().to_owned() + "\n"
}
