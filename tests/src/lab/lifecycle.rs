//! Starting a lab, finding it again and ending it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, process};

use anyhow::{Context, Result, ensure};

use super::daemons::Process;
use super::{Guest, Lab, diagnostics, directory, repository, ssh, stage, time_server};

const LABS: &str = "/var/lib/muster-lab";
/// Names the process that the lab must not outlive. A lab that is meant to stay has no such file.
const OWNER: &str = "owner";

impl Lab {
    /// Runs a test in a lab of its own, and ends the lab however the test ends.
    pub fn test(test: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
        Self::test_with(Lab::start_services, test)
    }

    /// As [`Self::test`], and sooner, for a test that needs no domain controller, DNS or time server.
    pub fn test_without_domain(test: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
        Self::test_with(Lab::start_network, test)
    }

    fn test_with(start: fn(&Lab) -> Result<()>, test: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
        ensure!(env::var_os(super::stages::CHOICE).is_none(), "this test cannot run a stage alone");
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let keep = env::var_os("MUSTER_LAB_KEEP").is_some_and(|value| value == "1");
        let lab = Lab::create(&format!("muster-test-{}-{}", process::id(), COUNT.fetch_add(1, Ordering::Relaxed)))?;
        if !keep {
            Process::with_id(process::id())?.record(&lab.path(OWNER))?;
        }

        let outcome = panic::catch_unwind(AssertUnwindSafe(|| start(&lab).and_then(|()| test(&lab))));
        if matches!(outcome, Ok(Ok(()))) {
            return lab.tear_down();
        }
        lab.print_diagnostics();
        if keep {
            eprintln!("lab: left up; reach it with `MUSTER_LAB={} muster-lab ssh|muster|down`", lab.name);
        } else if let Err(error) = lab.tear_down() {
            eprintln!("lab: {error:#}");
        }
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    /// Makes an empty lab, after clearing away those of tests that were killed.
    pub fn create(name: &str) -> Result<Lab> {
        let lab = Lab::named(name)?;
        Guest::prepare()?;
        fs::create_dir_all(LABS).with_context(|| format!("create {LABS}"))?;
        tear_down_abandoned()?;
        ensure!(!lab.dir.exists(), "the lab {name} is already up; `muster-lab down` ends it");
        DirBuilder::new().mode(0o700).create(&lab.dir).with_context(|| format!("create {}", lab.dir.display()))?;
        Ok(lab)
    }

    pub fn open(name: &str) -> Result<Lab> {
        let lab = Lab::named(name)?;
        ensure!(lab.dir.is_dir(), "the lab {name} is not up; `muster-lab up` starts it");
        Ok(lab)
    }

    /// Starts what a site has before Muster comes to it.
    pub fn start_services(&self) -> Result<()> {
        stage("start the network, the domain controller, the time server and the repository", || {
            self.start_network()?;
            time_server::start(self, &Guest::prepare()?)?;
            directory::start(self)
        })
    }

    fn start_network(&self) -> Result<()> {
        self.network().create()?;
        ssh::set_up(self)?;
        repository::start(self, &Guest::prepare()?)
    }

    pub fn print_diagnostics(&self) {
        diagnostics::print(self);
    }

    pub fn tear_down(self) -> Result<()> {
        self.daemons().stop_all()?;
        self.network().remove()?;
        fs::remove_dir_all(&self.dir).with_context(|| format!("remove {}", self.dir.display()))
    }

    pub(super) fn has_owner(&self) -> bool {
        self.path(OWNER).exists()
    }

    fn named(name: &str) -> Result<Lab> {
        let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        ensure!(is_plain, "a lab's name has only letters, digits and dashes, unlike {name:?}");
        Ok(Lab { name: name.to_owned(), dir: Path::new(LABS).join(name) })
    }
}

fn tear_down_abandoned() -> Result<()> {
    // Two tests may start at once.
    let labs = fs::File::open(LABS)?;
    labs.lock()?;
    for entry in fs::read_dir(LABS)? {
        let Ok(lab) = Lab::named(&entry?.file_name().to_string_lossy()) else { continue };
        if Process::recorded(&lab.path(OWNER)).is_ok_and(|owner| !owner.is_running()) {
            lab.tear_down()?;
        }
    }
    Ok(())
}
