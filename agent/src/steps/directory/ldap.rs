//! A plain LDAP directory. There is nothing to join, so the node proves that it can search there.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::spec::{Directory, Ldap, LdapUrl};

use super::{
    CA_FILE,
    cause::{self, Cause, Failure},
    sssd::{self, Settings},
};
use crate::{
    host::{Access, Command, Family, Host},
    plan::{Plan, Undo},
    steps::{fingerprint, joined, password},
};

const SEARCH_DEADLINE: Duration = Duration::from_secs(45);

/// How 389 Directory Server and OpenLDAP mark an account that an administrator has shut.
const LOCKS: [&str; 2] = ["(nsAccountLock=true)", "(pwdAccountLockedTime=000001010000Z)"];
const FILTER: &str = "ldap_access_filter";

/// The item's note is a digest of the settings that last worked.
pub fn plan(plan: &mut Plan, directory: &Directory, ldap: &Ldap) -> Result<Settings> {
    let password = ldap.bind.as_ref().map(|bind| password(plan.context, &bind.secret)).transpose()?;
    let roots = match (&ldap.ca, plan.host.family()?) {
        (Some(_), _) => CA_FILE,
        (None, Family::Debian) => "/etc/ssl/certs/ca-certificates.crt",
        (None, Family::RedHat) => "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    };
    let mut settings = Settings::from([
        ("description", format!("users of {}", ldap.base)),
        ("id_provider", "ldap".into()),
        ("ldap_account_expire_policy", "shadow".into()),
        ("ldap_uri", joined(&ldap.servers, ", ")),
        ("ldap_search_base", ldap.base.to_string()),
        ("ldap_schema", ldap.schema.to_string()),
        ("ldap_id_use_start_tls", "true".into()),
        ("ldap_tls_reqcert", "demand".into()),
        ("ldap_tls_cacert", roots.into()),
    ]);
    if let Some((bind, password)) = ldap.bind.as_ref().zip(password.clone()) {
        ensure!(password.trim() == password, "sssd cannot use {}, which starts or ends with a space", bind.secret);
        settings.extend([("ldap_default_bind_dn", bind.user.to_string()), ("ldap_default_authtok", password)]);
    }
    if let Some(ca) = &ldap.ca {
        plan.file(CA_FILE, ca.as_str(), Access::root(0o644), Undo::Restore)?;
    }

    let digest = Some(fingerprint(&serde_json::to_string(&(ldap, &password))?));
    let search = Search { ldap: ldap.clone(), password, roots };
    let mut filter = sssd::current(plan.host, FILTER)?;
    if plan.note() != digest {
        // Settings that do not work never replace those that do.
        plan.guard(move |context| search.any_server(&context.host).map(drop));
        plan.remember(digest);
        // The next round asks the server what it knows of locks.
        plan.incomplete = true;
    } else {
        let class = sssd::option(directory, "ldap_user_object_class").unwrap_or("posixAccount");
        match search
            .any_server(plan.host)
            .and_then(|server| search.lock_filter(plan.host, server, class))
            .map_err(Failure::from)
        {
            Ok(found) => filter = found,
            Err(failure) if failure.cause == Some(Cause::Password) => plan.check(|_| Err(failure.into())),
            Err(failure) => plan.outcome = cause::unconfirmed("set up", &failure),
        }
    }
    // An operator who chooses the provider expects sssd's own order of checks.
    if sssd::option(directory, "access_provider").is_none() {
        let has_filter = filter.is_some() || sssd::option(directory, FILTER).is_some();
        settings.insert("ldap_access_order", if has_filter { "expire, filter" } else { "expire" }.into());
        settings.extend(filter.map(|filter| (FILTER, filter)));
    }
    Ok(settings)
}

/// From the line of LDIF that opens an entry.
fn entry_name(line: &str) -> Option<String> {
    match line.strip_prefix("dn:: ") {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => line.strip_prefix("dn: ").map(str::to_owned),
    }
}

struct Search {
    ldap: Ldap,
    password: Option<String>,
    roots: &'static str,
}

impl Search {
    fn any_server(&self, host: &Host) -> Result<&LdapUrl> {
        let mut failures = Vec::<Failure>::new();
        for server in &self.ldap.servers {
            match self.at(host, server).map_err(Failure::from) {
                Ok(()) => return Ok(server),
                Err(failure) if failure.cause == Some(Cause::Password) => bail!(failure),
                Err(failure) => failures.push(failure),
            }
        }
        let mut failures = failures.into_iter();
        let first = failures.next().unwrap_or_default();
        bail!(failures.fold(first, |all, next| Failure { text: format!("{}; {next}", all.text), ..all }))
    }

    /// A filter for accounts that are not locked. One with an attribute that the server lacks or hides would match
    /// nobody, even when negated, so each is first tried on a user.
    fn lock_filter(&self, host: &Host, server: &LdapUrl, class: &str) -> Result<Option<String>> {
        let first = |base: &str, scope: &str, filter: &str| {
            let command = self.command(server, base, scope).args(["-z", "1", "-o", "ldif-wrap=no", filter, "1.1"]);
            let output = host.output(&command)?;
            let entry = output.stdout.lines().find_map(entry_name);
            // ldapsearch exits with the server's result code, or with 255 if it got none.
            let was_answered = output.status.code().is_some_and(|code| !matches!(code, 51 | 52 | 255));
            ensure!(entry.is_some() || was_answered, cause::explain(&format!("search {server}"), &output.complaint()));
            Ok(entry)
        };
        let Some(user) = first(self.ldap.base.as_str(), "sub", &format!("(objectClass={class})"))? else {
            return Ok(None);
        };
        let mut unlocked = String::new();
        for lock in LOCKS {
            if first(&user, "base", &format!("(|{lock}(!{lock}))"))?.is_some() {
                unlocked += &format!("(!{lock})");
            }
        }
        Ok((!unlocked.is_empty()).then(|| format!("(&{unlocked})")))
    }

    fn command(&self, server: &LdapUrl, base: &str, scope: &str) -> Command {
        Command::new("ldapsearch", ["-x", "-H", &server.to_string(), "-s", scope, "-b", base, "-LLL"])
            .args(server.start_tls.then_some("-ZZ"))
            .args(self.ldap.bind.iter().flat_map(|bind| ["-D", bind.user.as_str(), "-y", "/dev/stdin"]))
            .env("LDAPTLS_CACERT", self.roots)
            .env("LDAPTLS_REQCERT", "demand")
            .input(self.password.as_deref().unwrap_or_default())
            .deadline(SEARCH_DEADLINE)
    }

    fn at(&self, host: &Host, server: &LdapUrl) -> Result<()> {
        cause::reach(host, &server.host.to_string(), &[server.port])?;
        let base = self.ldap.base.as_str();
        let command = self.command(server, base, "base").args(["1.1"]);
        let who = self.ldap.bind.as_ref().map_or("an anonymous client", |bind| bind.user.as_str());
        match cause::run(host, &format!("search {server} as {who}"), &command).map_err(Failure::from) {
            Ok(()) => Ok(()),
            // A server hides what may not be read.
            Err(failure) if failure.complaint.contains("No such object") => {
                bail!(Cause::Rights.failure(format!("{server} shows {who} no {base}; check `base` and `bind`")))
            }
            Err(Failure { cause: Some(Cause::Tls), text, .. }) => {
                bail!(
                    Cause::Tls
                        .failure(format!("{text}; check `ca_file`, and that the certificate names {}", server.host))
                )
            }
            Err(failure) => bail!(failure),
        }
    }
}
