//! Enrols in FreeIPA with its own client.
//!
//! `ipa-client-install --password` would show the one-time password in the process list. So the node does what that
//! option does, with tools that read the password from their input, and gives the installer the keys that result.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use muster_proto::{
    DnsName, plain_text,
    spec::{Directory, FreeIpa, domain_dn},
};

use super::{
    CA_FILE,
    cause::{self, Failure},
    membership::{self, DRAFT_KEYTAB, Joined, KEYTAB, KeytabState},
    sssd::Settings,
};
use crate::{
    engine::Key,
    host::{Access, Command, Host, clock},
    plan::{Context, Plan, Undo},
};

/// LDAP and HTTPS. The installer reports on Kerberos itself.
const PORTS: [u16; 2] = [389, 443];
const CLIENT_CONFIG: &str = "/etc/ipa/default.conf";
/// Where the installer notes that it has begun, and that it has ended.
const INSTALL_STATE: &str = "/var/lib/ipa-client/sysrestore/sysrestore.state";
/// The exit status of `--uninstall` when no installation came to its end.
const NOT_INSTALLED: i32 = 2;
const INSTALL_LOG: &str = "/var/log/ipaclient-install.log";
/// The LDAP extended operation that gives a host its Kerberos principal.
const ENROL_OID: &str = "2.16.840.1.113730.3.8.10.3";
const INSTALL_DEADLINE: Duration = Duration::from_secs(900);
/// For this long, a replica that rejects the keys may only not have heard of them yet.
const REPLICATION_MS: u64 = 600_000;
/// Opens the account in the note. Alone, it stands for an enrolment that has begun.
const MARK: &str = "freeipa";
/// How `kinit` says that the KDC turned the key down.
const REJECTIONS: [&str; 5] = [
    "Preauthentication failed",
    "Password incorrect",
    "Generic preauthentication failure",
    "not found in Kerberos database",
    "credentials have been revoked",
];

pub fn has_enrolled(plan: &Plan) -> bool {
    Joined::noted(plan).is_some_and(|joined| joined.account.starts_with(MARK))
}

/// Returns nothing while the node has yet to enrol.
pub fn plan(plan: &mut Plan, directory: &Directory, ipa: &FreeIpa) -> Result<Option<Settings>> {
    let (fqdn, is_installed) = (plan.spec.fqdn(), plan.host.exists(CLIENT_CONFIG));
    ensure!(
        !is_installed || has_enrolled(plan),
        "this machine was enrolled in FreeIPA by other means; run `ipa-client-install --uninstall` on it first"
    );
    plan.file(CA_FILE, ipa.ca.as_str(), Access::root(0o644), Undo::Restore)?;
    let enrolment = Enrolment { fqdn: fqdn.clone(), domain: directory.domain.clone(), realm: ipa.realm.clone() };
    let joined = Joined::noted(plan).filter(|joined| joined.account == enrolment.account());
    let joined = joined.filter(|_| is_installed && plan.host.exists(KEYTAB));
    let keytab_state =
        joined.as_ref().map_or(KeytabState::Rejected, |joined| enrolment.keytab_state(plan.host, joined));
    // A keytab from an earlier directory is the client's now.
    plan.keep(KEYTAB, false);
    let enrols = keytab_state.calls_for_join(plan)?;
    let Some(joined) = joined.filter(|_| !enrols) else {
        let key = plan.key.clone();
        plan.call(format!("enrol in {}", ipa.realm), move |context| enrolment.carry_out(context, &key));
        return Ok(None);
    };
    Ok(Some(Settings::from([
        ("description", joined.description()),
        ("id_provider", "ipa".into()),
        ("ipa_domain", directory.domain.to_string()),
        ("ipa_server", joined.server_list(&ipa.servers, clock::now_ms())),
        ("ipa_hostname", fqdn),
        ("krb5_realm", ipa.realm.clone()),
        ("ldap_tls_cacert", CA_FILE.into()),
        ("dyndns_update", "true".into()),
    ])))
}

pub fn plan_leave(plan: &mut Plan) {
    plan.call("uninstall the FreeIPA client", |context| uninstall(&context.host));
}

/// Also clears up after an installer that was interrupted, which `--uninstall` itself declines to do.
fn uninstall(host: &Host) -> Result<()> {
    if !host.exists(CLIENT_CONFIG) && !host.exists(INSTALL_STATE) {
        return Ok(());
    }
    let command = Command::new("ipa-client-install", ["--uninstall", "--unattended"]).deadline(INSTALL_DEADLINE);
    let output = host.output(&command)?;
    if output.status.code() == Some(NOT_INSTALLED) {
        return host.remove(CLIENT_CONFIG);
    }
    ensure!(output.status.success(), "`{command}`: {}", output.complaint());
    Ok(())
}

/// The installer's last words are advice and an account of its rollback. The cause comes first.
fn first_errors(log: &str) -> Option<String> {
    let errors: Vec<_> =
        log.lines().filter_map(|line| line.split_once(' ')?.1.strip_prefix("ERROR ")).take(3).collect();
    (!errors.is_empty()).then(|| plain_text(&errors.join(" "), 700))
}

struct Enrolment {
    fqdn: String,
    domain: DnsName,
    realm: String,
}

impl Enrolment {
    fn principal(&self) -> String {
        format!("host/{}@{}", self.fqdn, self.realm)
    }

    fn account(&self) -> String {
        format!("{MARK} {}", self.principal())
    }

    fn keytab_state(&self, host: &Host, joined: &Joined) -> KeytabState {
        let is_settled = clock::now_ms().abs_diff(joined.at_ms) > REPLICATION_MS;
        let kinit = Command::new("kinit", ["-k", "-t", KEYTAB, "-c", "MEMORY:test", "--", &self.principal()]);
        match cause::run(host, "test the host's keys", &kinit).map_err(Failure::from) {
            Ok(()) => KeytabState::Accepted,
            Err(failure) if is_settled && REJECTIONS.iter().any(|sign| failure.complaint.contains(sign)) => {
                KeytabState::Rejected
            }
            Err(failure) => KeytabState::Unknown(failure),
        }
    }

    fn carry_out(&self, context: &Context, key: &Key) -> Result<()> {
        let host = &context.host;
        let (server, password) = membership::ticket(context, &PORTS)?;
        let entry = format!("fqdn={},cn=computers,cn=accounts,{}", self.fqdn, domain_dn(&self.realm));
        let enrol = Command::new("ldapexop", ["-x", "-ZZ", "-H", &format!("ldap://{server}"), "-D", &entry])
            .args(["-y", "/dev/stdin", &format!("{ENROL_OID}:{}", self.fqdn)])
            .env("LDAPTLS_CACERT", CA_FILE)
            .env("LDAPTLS_REQCERT", "demand");
        cause::run(host, &format!("enrol through {server}"), &enrol.input(password.as_str()))?;
        let fetch = Command::new("ipa-getkeytab", ["-s", server.as_str(), "-p", &self.principal(), "-k", DRAFT_KEYTAB])
            .args(["-D", &entry, "-W", "--cacert", CA_FILE]);
        cause::run(host, &format!("get the host's keys from {server}"), &fetch.input(password + "\n"))?;

        Joined::note(context, key, MARK, &server)?;
        uninstall(host)?;
        // Muster keeps the time, sshd and the host keys itself.
        let install = Command::new("ipa-client-install", ["--unattended", "--keytab", DRAFT_KEYTAB])
            .args(["--server", server.as_str(), "--domain", self.domain.as_str(), "--realm", &self.realm])
            .args(["--ca-cert-file", CA_FILE, "--mkhomedir", "--no-ntp", "--no-ssh", "--no-sshd", "--no-dns-sshfp"]);
        let output = host.output(&install.deadline(INSTALL_DEADLINE));
        host.remove(DRAFT_KEYTAB)?;
        let output = output?;
        if !output.status.success() {
            let complaint = first_errors(&host.read_text(INSTALL_LOG)?).unwrap_or_else(|| output.complaint());
            bail!("{}; see {INSTALL_LOG}", cause::explain("install the FreeIPA client", &complaint));
        }
        Joined::note(context, key, &self.account(), &server)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_client_logs() {
        muster_fuzz::text(&["2026-01-01T00:00:00Z ERROR Joining failed\n2026 DEBUG x\n"], |log| {
            assert!(first_errors(log).is_none_or(|said| !said.contains(char::is_control)));
        });
    }
}
