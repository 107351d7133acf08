//! What a copy of a cluster's state opens.

use std::{fs, process::Command};

use anyhow::{Context, Result};

use super::{Cluster, Machine, Process};
use crate::command::Run;

impl Cluster {
    /// A controller of its own, at this one's address, from a backup that is made now. It is not paused.
    pub fn steal(&self) -> Result<Self> {
        let mut thief = Self::blank()?;
        (thief.address, thief.controller) = (self.address, self.controller.clone());
        self.command("backup")?.arg(thief.path("stolen.age")).run()?;
        fs::copy(self.path("muster.yaml"), thief.path("muster.yaml"))?;
        thief.ok("restore stolen.age")?;
        thief.ok("apply muster.yaml --allow new-secrets")?;
        Ok(thief)
    }
}

impl Machine {
    /// Whether OpenSSH would accept this machine's host certificate under this `known_hosts` file.
    pub fn is_trusted_by(&self, known_hosts: &str) -> Result<bool> {
        let certificate = self.path("/etc/ssh/ssh_host_ecdsa_key-cert.pub");
        let listing = Command::new("ssh-keygen").arg("-Lf").arg(certificate).text()?;
        let signer = listing.split("Signing CA: ECDSA ").nth(1).and_then(|rest| rest.split(' ').next());
        let signer = signer.context("the certificate names no CA")?;
        let has = |marker: &str| {
            let keys = known_hosts.lines().filter_map(|line| line.strip_prefix(marker)?.split_once(' '));
            let fingerprint = |(_, key)| Command::new("ssh-keygen").args(["-lf", "-"]).input(key)?.text();
            anyhow::Ok(keys.map(fingerprint).collect::<Result<String>>()?.contains(signer))
        };
        Ok(has("@cert-authority ")? && !has("@revoked ")?)
    }

    /// What a user data's `start-agent` does first: whether curl trusts the controller under these roots.
    pub fn curl_trusts(&self, cluster: &Cluster, roots: &str) -> Result<bool> {
        self.write("/tmp/roots.pem", roots)?;
        let mut curl = Command::new("curl");
        curl.args(["-qfsS", "--noproxy", "*", "--cacert"]).arg(self.path("/tmp/roots.pem"));
        curl.arg("--capath").arg(self.path("/tmp")).args(["--connect-to", &format!("::{}", cluster.address)]);
        let output = curl.arg("https://controller.muster.invalid/healthz").outcome()?;
        anyhow::ensure!(matches!(output.status.code(), Some(0 | 60)), "curl: {}", crate::command::printed(&output));
        Ok(output.status.success())
    }

    /// The key that its agent tells an operator to admit.
    pub fn key_to_admit(agent: &Process) -> Result<String> {
        agent.until_logged("`muster admit ")?;
        let log = agent.log();
        let command = log.split("`muster admit ").nth(1).and_then(|rest| rest.split('`').next());
        Ok(command.and_then(|words| words.split(' ').nth(1)).context("no key is named")?.into())
    }
}
