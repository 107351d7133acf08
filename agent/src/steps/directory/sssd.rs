//! sssd's configuration and service.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use muster_proto::spec::{Directory, Provider};

use super::hosted;
use crate::{
    engine::Kept,
    host::{
        Access, Command, Entry, Family, Host,
        systemd::{self, systemctl},
    },
    plan::{Context, HEADER, Plan, Undo},
};

pub const CONFIG: &str = "/etc/sssd/sssd.conf";
pub const UNIT: &str = "sssd.service";

/// By default sssd does not look a user up again while they have a session, nor for five minutes after they gave their
/// password. A user who was disabled meanwhile would get in with a key.
const FRESH_USERS: &str = "[pam]\npam_initgroups_scheme = always\n\n[pac]\npac_lifetime = 30\n";

/// Of the domain's section.
pub type Settings = BTreeMap<&'static str, String>;

/// Who wrote the configuration that is in place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Muster,
    /// Muster 0.1.0, which gave the domain no `description`.
    FirstRelease,
    Other,
}

pub fn author(host: &Host) -> Result<Author> {
    let text = host.read_text(CONFIG)?;
    Ok(match (text.starts_with(HEADER), text.contains("\ndescription = ")) {
        (true, true) => Author::Muster,
        (true, false) => Author::FirstRelease,
        (false, _) => Author::Other,
    })
}

/// A setting's value in the configuration that is in place.
pub fn current(host: &Host, name: &str) -> Result<Option<String>> {
    let text = host.read_text(CONFIG)?;
    let mut lines = text.strip_prefix(HEADER).unwrap_or_default().lines();
    Ok(lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(" = ")).map(str::to_owned))
}

/// The inventory's own value for a setting.
pub fn option<'a>(directory: &'a Directory, name: &str) -> Option<&'a str> {
    directory.sssd_options.iter().find(|(own, _)| own.as_str() == name).map(|(_, value)| value.as_str())
}

/// With `can_go_back`, settings that sssd does not start on give way to the earlier ones.
pub fn plan_service(plan: &mut Plan, directory: &Directory, provider: Settings, can_go_back: bool) -> Result<()> {
    let family = plan.host.family()?;
    let text = render(directory, provider, family);
    let mut access = Access::root(0o600);
    if let Some(Entry::File { content, access: found }) = plan.host.read(CONFIG)? {
        // From 2.10, sssd's unit opens the file to its own group at each start.
        if found.mode == 0o640 && found.owner.is_some_and(|owner| owner.uid == 0) {
            access = found;
        }
        // sssd does not start on a cache whose ids were made another way.
        if source_of_ids(&String::from_utf8_lossy(&content)).is_some_and(|old| Some(old) != source_of_ids(&text)) {
            let cache = format!("/var/lib/sss/db/cache_{}.ldb", directory.domain);
            plan.run(systemctl("stop", &[UNIT]));
            plan.call(format!("remove {cache}"), move |context| context.host.remove(&cache));
        }
    }
    plan.file(CONFIG, text, access, Undo::Restore)?;
    let changed = plan.finish_files()?;
    let state = systemd::state(plan.host, UNIT)?;
    if !state.enabled {
        plan.run(systemctl("enable", &[UNIT]));
    }
    let has_keys = directory.hosted().is_some();
    let restart = move |context: &Context| restart(&context.host, family, has_keys);
    if changed && can_go_back && state.active {
        plan.trial("restart sssd", restart, restart);
    } else if changed || !state.active {
        plan.call("restart sssd", restart);
    }
    plan.watch(Kept::Unit(UNIT.into()));
    let names: Vec<_> = directory.sssd_options.keys().map(ToString::to_string).collect();
    if !names.is_empty() {
        plan.check(move |context| check_options(&context.host, &names));
    }
    Ok(())
}

fn restart(host: &Host, family: Family, has_keys: bool) -> Result<()> {
    // Debian's sockets failed while there was no configuration, and must start in the same transaction.
    let sockets = ["sssd-nss.socket", "sssd-pam.socket"].into_iter().chain(has_keys.then_some("sssd-ssh.socket"));
    let units = &Vec::from_iter([UNIT].into_iter().chain(sockets.filter(|_| family == Family::Debian)));
    // sssd's unit allows five starts in 50 s, which a few edits in a row can use up.
    host.output(&systemctl("reset-failed", units))?;
    if !host.output(&systemctl("restart", units))?.status.success() {
        bail!("sssd does not start: {}; see /var/log/sssd", systemd::last_run(host, UNIT));
    }
    Ok(())
}

/// sssd ignores a setting that it does not know. Only complaints about the inventory's own count.
fn check_options(host: &Host, names: &[String]) -> Result<()> {
    let said = host.output(&Command::new("sssctl", ["config-check"]))?.stdout;
    let is_unknown = |name: &&String| said.contains(&format!("Attribute '{name}' is not allowed"));
    match names.iter().find(is_unknown) {
        Some(name) => bail!("`sssd_options` has {name}, which this node's sssd does not know as a domain's setting"),
        None => Ok(()),
    }
}

pub fn plan_stop(plan: &mut Plan) -> Result<()> {
    let had_its_own = plan.context.ledger.original(CONFIG)?.is_some();
    let is_ours = plan.context.ledger.read(|records| records.owner(CONFIG) == Some(plan.key));
    if is_ours && !had_its_own {
        plan.run(systemctl("disable --now", &[UNIT]));
    }
    if plan.finish_files()? && systemd::state(plan.host, UNIT)?.active && (had_its_own || !is_ours) {
        plan.run(systemctl("try-restart", &[UNIT]));
    }
    Ok(())
}

fn source_of_ids(config: &str) -> Option<Vec<&str>> {
    let decides =
        |line: &&str| ["id_provider ", "ldap_id_mapping ", "ldap_search_base "].iter().any(|key| line.starts_with(key));
    Some(config.strip_prefix(HEADER)?.lines().filter(decides).collect())
}

fn render(directory: &Directory, provider: Settings, family: Family) -> String {
    let mut settings: BTreeMap<&str, String> = provider;
    settings.extend([
        ("cache_credentials", "true".into()),
        ("default_shell", "/bin/bash".into()),
        (if directory.own_homes { "fallback_homedir" } else { "override_homedir" }, directory.home.to_string()),
        ("use_fully_qualified_names", directory.qualified_names.to_string()),
    ]);
    settings.extend(directory.sssd_options.iter().map(|(name, value)| (name.as_str(), value.to_string())));
    let settings: String = settings.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
    // Debian starts the responders from sockets, which refuse to run beside those that sssd starts itself.
    let responders = match (family, &directory.provider) {
        (Family::Debian, _) => "implicit_pac_responder = false",
        (Family::RedHat, Provider::Freeipa(_)) => "services = nss, pam, sudo",
        (Family::RedHat, _) if directory.hosted().is_some() => "services = nss, pam, ssh",
        (Family::RedHat, _) => "services = nss, pam",
    };
    let (domain, fresh) =
        (&directory.domain, if directory.hosted().is_some() { hosted::FRESH_USERS } else { FRESH_USERS });
    format!("{HEADER}[sssd]\ndomains = {domain}\n{responders}\n\n{fresh}\n[domain/{domain}]\n{settings}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::directory;

    #[test]
    fn the_operators_options_replace_musters() {
        let sssd_options = [("default_shell".parse().unwrap(), "/bin/zsh".parse().unwrap())].into();
        let text = render(&Directory { sssd_options, ..directory() }, Settings::new(), Family::RedHat);
        let shells: Vec<_> = text.lines().filter(|line| line.starts_with("default_shell")).collect();
        assert_eq!(shells, ["default_shell = /bin/zsh"]);
    }
}
