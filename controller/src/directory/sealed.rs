//! LDAP sealed with Kerberos, for domain controllers that have no certificate.
//!
//! The system's `kinit`, `ldapsearch` and `ldapmodify` do the work, so the controller links no Kerberos library. They
//! read none of the machine's configuration, take passwords on their input, and keep the ticket in a private directory.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    process::{Output, Stdio},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_inventory::JoinAccount;
use muster_proto::{DnsName, Secret, plain_text};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::{
    entry::{Attribute, Entry, Reply},
    network::{self, CALL_TIMEOUT},
    refusal::Refusal,
};

const INSTALL: &str = "install krb5-user, ldap-utils and libsasl2-modules-gssapi-mit on the controller's machine \
                       (on RHEL: krb5-workstation, openldap-clients and cyrus-sasl-gssapi)";

pub struct Sealed {
    server: DnsName,
    directory: TempDir,
}

impl Sealed {
    pub async fn log_in(
        server: &DnsName,
        domain: &DnsName,
        account: &JoinAccount,
        password: &Secret<String>,
    ) -> Result<Self> {
        for port in [389, 88] {
            network::connect(server, port).await?;
        }
        let directory = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
        fs::write(directory.path().join("krb5.conf"), configuration(server, domain))?;
        let sealed = Self { server: server.clone(), directory };

        let user = account.user.as_str();
        ensure!(
            !user.contains('='),
            "{server} offers no trusted TLS, and Kerberos needs `account.user` as a plain name"
        );
        // -E takes a user principal name, whose suffix need not be the realm.
        let name = user.rsplit('\\').next().unwrap_or(user);
        let arguments: Vec<_> =
            name.contains('@').then_some("-E").into_iter().chain(["-l", "1h", "--", name]).collect();
        let output = sealed.run("kinit", &arguments, format!("{}\n", password.expose())).await?;
        match complaint(&output) {
            _ if output.status.success() => {}
            said if said.contains("Clock skew") => bail!("clock: the controller's is too far from that of {server}"),
            said => match Refusal::of_kinit(&said) {
                Some(refusal) => return Err(refusal.error(server, account, &said)),
                None => bail!("log in to {server} with Kerberos: {said}"),
            },
        }
        // A server that gives tickets and takes none must not keep the next from being tried.
        sealed
            .find("", "(objectClass=*)", &["1.1"])
            .await
            .with_context(|| format!("bind to {server} with Kerberos"))?;
        Ok(sealed)
    }

    pub async fn find(&self, base: &str, filter: &str, attributes: &[&str]) -> Result<Option<Entry>> {
        let scope = if base.is_empty() { "base" } else { "sub" };
        let arguments = [&["-LLL", "-o", "ldif-wrap=no", "-s", scope, "-b", base, filter], attributes].concat();
        let output = self.ldap("ldapsearch", &arguments, String::new()).await?;
        ensure!(output.status.success(), "{}", complaint(&output));
        Ok(first_entry(&String::from_utf8_lossy(&output.stdout)))
    }

    pub async fn add(&self, dn: &str, attributes: &[Attribute]) -> Result<Reply> {
        self.change(dn, "add", attributes.iter().map(lines).collect()).await
    }

    pub async fn replace(&self, dn: &str, attributes: &[Attribute]) -> Result<Reply> {
        let changes = attributes.iter().map(|attribute| format!("replace: {}\n{}-\n", attribute.0, lines(attribute)));
        self.change(dn, "modify", changes.collect()).await
    }

    /// `ldapmodify` exits with the server's result code.
    async fn change(&self, dn: &str, kind: &str, body: String) -> Result<Reply> {
        let ldif = format!("dn:: {}\nchangetype: {kind}\n{body}", BASE64_STANDARD.encode(dn));
        let output = self.ldap("ldapmodify", &[], ldif).await?;
        let code = output.status.code().and_then(|code| code.try_into().ok()).context("ldapmodify was killed")?;
        Ok(Reply { code, text: complaint(&output) })
    }

    /// A strength of 56 or more rules out signing without encryption. -N keeps reverse DNS out of it.
    async fn ldap(&self, program: &str, arguments: &[&str], input: String) -> Result<Output> {
        let url = format!("ldap://{}", self.server);
        let common = ["-Q", "-N", "-Y", "GSSAPI", "-O", "minssf=56", "-H", &url];
        let output = self.run(program, &[&common, arguments].concat(), input).await?;
        match complaint(&output) {
            said if said.contains("No worthy mechs") => bail!("SASL has no GSSAPI module: {INSTALL}"),
            said if said.contains("Clock skew") => bail!("clock: the controller's is too far from that of the server"),
            _ => Ok(output),
        }
    }

    async fn run(&self, program: &str, arguments: &[&str], input: String) -> Result<Output> {
        let spawned = Command::new(program)
            .args(arguments)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs([("LC_ALL", "C"), ("LDAPNOINIT", "1")])
            .env("KRB5_CONFIG", self.directory.path().join("krb5.conf"))
            .env("KRB5CCNAME", self.directory.path().join("ticket"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!(
                "{} offers no trusted TLS, and Kerberos needs `{program}`: give `directory.ca_file`, or {INSTALL}",
                self.server
            ),
            _ => anyhow!("start {program}: {error}"),
        })?;
        let finish = async {
            if let Some(mut stdin) = child.stdin.take() {
                // A program that does not read its input says why in its status.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let output = timeout(CALL_TIMEOUT, finish).await;
        Ok(output.map_err(|_| anyhow!("reachability: {} did not answer {program} in time", self.server))??)
    }
}

/// One KDC, over TCP, so that a wrong password is sent once.
fn configuration(server: &DnsName, domain: &DnsName) -> String {
    let realm = domain.as_str().to_ascii_uppercase();
    format!(
        "[libdefaults]\ndefault_realm = {realm}\ndns_lookup_kdc = false\ndns_lookup_realm = false\n\
         dns_canonicalize_hostname = false\nrdns = false\nudp_preference_limit = 1\n\
         [realms]\n{realm} = {{\nkdc = {server}\n}}\n[domain_realm]\n{server} = {realm}\n"
    )
}

fn complaint(output: &Output) -> String {
    plain_text(&String::from_utf8_lossy(&output.stderr), 400)
}

/// Every value is in base64, so none can be taken for LDIF.
fn lines((name, values): &Attribute) -> String {
    values.iter().map(|value| format!("{name}:: {}\n", BASE64_STANDARD.encode(value))).collect()
}

/// Of LDIF whose lines are not folded.
fn first_entry(ldif: &str) -> Option<Entry> {
    let record = ldif.lines().skip_while(|line| !line.starts_with("dn:")).take_while(|line| !line.is_empty());
    let mut pairs = record.filter_map(|line| {
        let (name, value) = line.split_once(':')?;
        let value = match value.strip_prefix(':') {
            Some(encoded) => String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded.trim()).ok()?).into_owned(),
            None => value.trim_start().to_owned(),
        };
        Some((name.to_owned(), value))
    });
    Some(Entry { dn: pairs.next()?.1, attributes: pairs.collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ldif_is_read_past_referrals_and_through_base64() {
        assert_eq!(first_entry("# refldap://a.org/CN=Configuration\n\n"), None);
        let entry = first_entry("# refldap://a\n\ndn:: T1U9w6k=\nDescription: a: b\n\ndn: second\nx: y\n").unwrap();
        assert_eq!((entry.dn.as_str(), entry.values("description").collect()), ("OU=é", vec!["a: b"]));
        assert_eq!(entry.attributes.len(), 1);
    }

    #[test]
    fn fuzz_ldif() {
        muster_fuzz::text(&["# a\n\ndn:: T1U9w6k=\nb: c: d\n\ndn: e\n"], |text| {
            assert!(first_entry(text).is_none() || text.lines().any(|line| line.starts_with("dn:")));
        });
    }
}
