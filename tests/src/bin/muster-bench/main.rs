//! The benchmarks of scale, as a Markdown table. Arguments name the parts to run; with none, all run.

mod commands;
mod dashboard;
mod handshakes;
mod health;
mod meter;
mod rotate;
mod run;
mod shared;
mod site;
mod storm;
mod users;

use std::{env, fmt::Display, time::Duration};

use anyhow::{Result, ensure};
use muster_tests::swarm::{Addresses, Mishap, ride_out};

type Part = fn() -> Result<()>;

const PARTS: [(&str, Part); 10] = [
    ("site", site::run),
    ("storm", storm::run),
    ("commands", commands::run),
    ("shared", shared::run),
    ("mishaps", mishaps),
    ("dashboard", dashboard::run),
    ("users", users::run),
    ("rotate", rotate::run),
    ("run", run::simulated),
    ("clustershell", run::beside_clustershell),
];

/// `MUSTER_BENCH_SHRINK=10` divides each count by ten, for a quick look.
fn nodes(count: usize) -> usize {
    count / env::var("MUSTER_BENCH_SHRINK").ok().and_then(|text| text.parse().ok()).unwrap_or(1).max(1)
}

/// `MUSTER_BENCH_ADDRESSES=scattered` leaves out the other kinds.
fn kinds_of_addresses() -> impl Iterator<Item = (Addresses, &'static str)> {
    let all = [
        (Addresses::Contiguous, "contiguous"),
        (Addresses::Scattered, "scattered"),
        (Addresses::Undeclared, "undeclared"),
    ];
    all.into_iter().filter(|(_, word)| env::var("MUSTER_BENCH_ADDRESSES").ok().is_none_or(|only| only == *word))
}

fn row(what: impl Display, measured: impl Display, target: Option<(&str, bool)>) {
    let verdict = target.map(|(target, is_met)| format!("{target}: {}", if is_met { "met" } else { "**missed**" }));
    println!("| {what} | {measured} | {} |", verdict.unwrap_or_default());
}

fn mishaps() -> Result<()> {
    for (what, mishap, count) in [
        ("one of three controllers is killed", Mishap::ControllerKilled, 4000),
        ("PostgreSQL crashes and restarts", Mishap::PostgresRestarts, 4000),
        ("the sole controller is killed and restarts", Mishap::SoleControllerRestarts, 4000),
        ("the network is cut for a minute", Mishap::NetworkCut(Duration::from_secs(60)), 1000),
    ] {
        let outcome = ride_out(mishap, nodes(count));
        let measured = outcome.as_ref().map_or_else(|error| format!("{error:#}"), |()| "all ready".into());
        let target = ("none refused, none enrolled twice", outcome.is_ok());
        row(format_args!("{} nodes boot, and {what}", nodes(count)), measured, Some(target));
    }
    Ok(())
}

fn main() -> Result<()> {
    let wanted: Vec<_> = env::args().skip(1).collect();
    let names = PARTS.map(|(name, _)| name);
    ensure!(wanted.iter().all(|name| names.contains(&name.as_str())), "the parts are {}", names.join(", "));
    println!("| | measured | target |\n|---|---|---|");
    PARTS
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
        .try_for_each(|(_, run)| run())
}
