//! What the directory's users get: sudo and private homes, and the proof that NSS finds their groups.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use muster_proto::{
    AccountName,
    spec::{Directory, Provider},
};

use super::sssd;
use crate::{
    host::users,
    plan::{Block, Plan, Position, Undo},
    steps::accounts::sudo,
};

const LOGIN_DEFS: &str = "/etc/login.defs";
/// sssd answers "no such group" until it has found a server, and then remembers that for 15 s.
const WARM_UP: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_secs(2);

/// Members give their own password. The quotes let a name hold spaces.
pub fn plan_sudo(plan: &mut Plan, directory: &Directory) -> Result<()> {
    let rule = |group| format!("\"%{}\" ALL=(ALL) ALL\n", as_sssd_names_it(directory, group));
    let rules: String = directory.sudo_groups.iter().map(rule).collect();
    if rules.is_empty() { Ok(()) } else { sudo::plan_rules(plan, "directory", &rules, Undo::Restore) }
}

/// Debian 12 names no mode, and pam_mkhomedir would let every user read every home.
pub fn plan_private_homes(plan: &mut Plan) -> Result<()> {
    let Some(settings) = plan.host.read_bytes(LOGIN_DEFS)? else { return Ok(()) };
    if Block::own_text(&settings).lines().any(|line| line.split_whitespace().next() == Some("HOME_MODE")) {
        return Ok(());
    }
    plan.block(LOGIN_DEFS, &Block { text: "HOME_MODE 0700\n", position: Position::Bottom, displaces: &|_| false })
}

/// Finding each group proves the keytab, sssd and NSS at once. sssd's cache answers while the domain is away.
pub fn plan_check(plan: &mut Plan, directory: &Directory) {
    let written = plan.host.rooted(sssd::CONFIG).metadata().and_then(|config| config.modified());
    let is_warm = plan.changes().is_empty() && !written.is_ok_and(|at| at.elapsed().is_ok_and(|age| age < WARM_UP));
    let patience = if is_warm { Duration::ZERO } else { WARM_UP };
    let groups = groups_to_find(directory);
    let domain = directory.domain.clone();
    let maps_ids = matches!(&directory.provider, Provider::ActiveDirectory(domain) if domain.id_mapping);
    plan.check(move |context| {
        let began = Instant::now();
        for group in groups {
            while !users::has_group(&context.host, &group)? {
                ensure!(
                    began.elapsed() < patience,
                    "sssd finds no group {group:?} in {domain}: check its spelling{}, then /var/log/sssd/sssd_{domain}.log",
                    if maps_ids { "" } else { " and that it has a gidNumber" }
                );
                thread::sleep(POLL);
            }
        }
        Ok(())
    });
}

fn groups_to_find(directory: &Directory) -> Vec<String> {
    let groups = directory.login_groups.iter().filter(|group| group.as_str() != Directory::EVERYONE);
    groups.chain(&directory.sudo_groups).map(|group| qualified(directory, group)).collect()
}

fn as_sssd_names_it(directory: &Directory, group: &AccountName) -> String {
    if directory.qualified_names { qualified(directory, group) } else { in_sssds_case(directory, group) }
}

/// sssd always takes this form, and no local group, such as Debian's `staff`, can answer to it.
pub fn qualified(directory: &Directory, group: &AccountName) -> String {
    let name = in_sssds_case(directory, group);
    if name.contains('@') { name } else { format!("{name}@{}", directory.domain) }
}

fn in_sssds_case(directory: &Directory, group: &AccountName) -> String {
    match directory.provider {
        Provider::Ldap(_) => group.to_string(),
        _ => group.as_str().to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::directory;

    #[test]
    fn groups_are_looked_up_in_the_domain_and_given_to_sudo_as_sssd_names_them() {
        assert_eq!(groups_to_find(&directory()), ["lab users@lab.test"]);
        let named = |qualified_names| {
            as_sssd_names_it(&Directory { qualified_names, ..directory() }, &"Lab Users".parse().unwrap())
        };
        assert_eq!([named(false), named(true)], ["lab users", "lab users@lab.test"]);
    }
}
