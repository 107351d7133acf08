//! A Terraform root that uses the module, run by the program that `INSTALL_TERRAFORM` installs.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use muster_tests::{
    command::{Run, printed},
    programs,
    sandbox::Cluster,
};
use serde_json::{Value, json};

use crate::{INSTALL_TERRAFORM, in_repository};

/// How user data starts, also in base64, and how a private key does.
const SECRETS: [&str; 3] = ["#cloud-config", "I2Nsb3VkLWNvbmZp", "PRIVATE KEY"];

pub struct Root {
    pub cluster: Cluster,
    pub program: PathBuf,
    providers: String,
    pub environment: Vec<(&'static str, String)>,
    /// Below the cluster's own.
    pub directory: PathBuf,
}

impl Root {
    /// With no configuration yet. The module is at `./module`.
    pub fn blank(directory: &str) -> Result<Self> {
        let installed = Command::new(in_repository(INSTALL_TERRAFORM)).text()?;
        let (program, providers) = installed.trim().split_once('\n').context("the script printed too little")?;
        let cluster = Cluster::blank()?;
        fs::create_dir(cluster.path("module"))?;
        fs::create_dir(cluster.path("tmp"))?;
        let (program, providers, directory) = (program.into(), providers.into(), cluster.path(directory));
        let root = Self { cluster, program, providers, environment: Vec::new(), directory };
        root.use_this_release()?;
        Ok(root)
    }

    /// With a `terraform_data` for each VM.
    pub fn new() -> Result<Self> {
        let root = Self::blank("")?;
        fs::write(root.cluster.path("main.tf"), include_str!("root.tf"))?;
        root.set("program", json!(programs::muster()?))?;
        root.set("controller_address", json!(root.cluster.address))?;
        root.init()?;
        Ok(root)
    }

    pub fn init(&self) -> Result<()> {
        self.command("init").arg(format!("-plugin-dir={}", self.providers)).run()
    }

    pub fn use_this_release(&self) -> Result<()> {
        Command::new("cp").arg("-RT").arg(in_repository("packaging/terraform")).arg(self.cluster.path("module")).run()
    }

    /// The module and the examples of release 0.1.0.
    pub fn use_first_release(&self) -> Result<()> {
        let archive = in_repository("tests/tests/tools/terraform-0.1.0.tar.gz");
        Command::new("tar").arg("-xf").arg(archive).current_dir(self.cluster.path("module")).run()
    }

    pub fn set(&self, variable: &str, value: Value) -> Result<()> {
        let file = self.directory.join(format!("{variable}.auto.tfvars.json"));
        Ok(fs::write(file, json!({variable: value}).to_string())?)
    }

    /// Arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut tofu = Command::new(&self.program);
        tofu.current_dir(&self.directory).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.cluster.path(""));
        tofu.env("TMPDIR", self.cluster.path("tmp")).env("CHECKPOINT_DISABLE", "1").env("TF_INPUT", "0");
        tofu.env("TF_CLI_ARGS", "-no-color").envs(self.environment.clone()).args(arguments.split(' '));
        tofu
    }

    /// All that it printed, on one line, since OpenTofu wraps its messages.
    pub fn exits(&self, code: i32, arguments: &str) -> Result<String> {
        let output = self.command(arguments).outcome()?;
        let said = printed(&output);
        ensure!(output.status.code() == Some(code), "`tofu {arguments}`: {}\n{said}", output.status);
        ensure!(!SECRETS.iter().any(|secret| said.contains(secret)), "`tofu {arguments}` printed a secret:\n{said}");
        for left in fs::read_dir(self.cluster.path("tmp"))? {
            let name = left?.file_name();
            ensure!(!name.to_string_lossy().starts_with("muster"), "`tofu {arguments}` left {name:?} behind");
        }
        Ok(said.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// Afterwards `show` must print no secret.
    pub fn apply(&self, options: &str) -> Result<String> {
        let said = self.exits(0, format!("apply -auto-approve {options}").trim())?;
        self.exits(0, "show")?;
        Ok(said)
    }

    pub fn output(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.command(&format!("output -json {name}")).text()?)?)
    }
}
