//! The named parts of a long test, and a way to run some of them alone against a lab that is up.

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Lab;

/// The one that `muster-lab up` starts.
pub const DEFAULT_LAB: &str = "muster-lab";
pub(super) const CHOICE: &str = "MUSTER_LAB_STAGE";

static HAS_RUN_ANY: AtomicBool = AtomicBool::new(false);

/// Prints its progress.
pub fn stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<()> {
    if env::var(CHOICE).is_ok_and(|chosen| !chosen.split('|').any(|part| name.contains(part))) {
        eprintln!("lab: {name}: NOT run");
        return Ok(());
    }
    eprintln!("lab: {name} ...");
    HAS_RUN_ANY.store(true, Ordering::SeqCst);
    let started = Instant::now();
    work().with_context(|| format!("in the stage \"{name}\""))?;
    eprintln!("lab: {name}: ok, {:.0} s", started.elapsed().as_secs_f32());
    Ok(())
}

impl Lab {
    pub fn chosen_name() -> String {
        env::var("MUSTER_LAB").unwrap_or_else(|_| DEFAULT_LAB.to_owned())
    }

    /// As [`Self::test`], for a test that does nothing outside its stages, so that each can also be run alone.
    pub fn test_in_stages(test: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
        let Ok(chosen) = env::var(CHOICE) else { return Self::test(test) };
        test(&Lab::open(&Self::chosen_name())?)?;
        ensure!(HAS_RUN_ANY.load(Ordering::SeqCst), "no stage's name contains {chosen:?}");
        Ok(())
    }
}
