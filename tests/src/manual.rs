//! The manual's own commands, so that a test runs what a reader would type.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{command::Run, programs};

/// What stands under one heading.
pub struct Section(String);

impl Section {
    pub fn of(page: &str, heading: &str) -> Result<Self> {
        let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page))?;
        let (_, rest) =
            text.split_once(&format!("\n## {heading}\n")).with_context(|| format!("{page}: no {heading}"))?;
        Ok(Self(rest.split("\n## ").next().unwrap_or_default().into()))
    }

    pub fn recovery(heading: &str) -> Result<Self> {
        Self::of("recovery.md", heading)
    }

    /// Its shell blocks. Asking for them all keeps a new one from going untested.
    pub fn blocks<const N: usize>(&self) -> Result<[String; N]> {
        let blocks = self.0.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.to_owned()));
        blocks.collect::<Vec<_>>().try_into().ok().with_context(|| format!("there are not {N} blocks in:{}", self.0))
    }

    /// Returns the arguments of a `muster` command that the text names, once it is found there.
    pub fn command<'a>(&self, arguments: &'a str) -> Result<&'a str> {
        ensure!(self.0.contains(&format!("`muster {arguments}`")), "`muster {arguments}` is not in:{}", self.0);
        Ok(arguments)
    }
}

/// An operator's shell, with `muster` on its path. What one script exports or unsets holds for the next.
pub struct Shell<'a> {
    /// Makes a command that runs `sh`, in the operator's directory.
    start: Box<dyn Fn() -> Command + 'a>,
    settings: String,
}

impl<'a> Shell<'a> {
    /// `MUSTER_STATE` is `state` at first.
    pub fn new(start: impl Fn() -> Command + 'a) -> Self {
        let settings = "unset MUSTER_CONTROLLER\nexport MUSTER_STATE=state MUSTER_BACKUP_PASSPHRASE='correct horse'\n";
        Self { start: Box::new(start), settings: settings.into() }
    }

    /// Returns the script's stdout. Any failed line fails it.
    pub fn run(&mut self, script: &str) -> Result<String> {
        let path = format!("{}:{}", programs::muster()?.with_file_name("").display(), env::var("PATH")?);
        let whole = format!("{}{script}", self.settings);
        let printed = (self.start)().env("PATH", path).args(["-ec", &whole]).input("")?.text()?;
        let settings = script.lines().filter(|line| line.starts_with("export ") || line.starts_with("unset "));
        self.settings.extend(settings.flat_map(|line| [line, "\n"]));
        Ok(printed)
    }

    /// What a script prints that must fail.
    pub fn refusal(&mut self, script: &str) -> Result<String> {
        self.run(&format!("if {script} 2>&1; then echo it succeeded; exit 1; fi"))
    }

    /// The first step of resuming a restored controller.
    pub fn until_online(&mut self, nodes: &[&str], patience: std::time::Duration) -> Result<()> {
        let status = format!("muster {} -o json", Section::recovery("Resuming")?.command("status")?);
        crate::command::eventually("the running nodes are online", patience, || {
            let status: serde_json::Value = serde_json::from_str(&self.run(&status)?)?;
            let listed = status["nodes"].as_array().context("the status lists no nodes")?;
            let is_online = |name: &&str| listed.iter().any(|node| node["name"] == *name && node["online"] == true);
            ensure!(nodes.iter().all(is_online), "{status}");
            Ok(())
        })
    }
}
