//! A cluster that hosts its own directory, on two servers with two members.

use std::fs;

use anyhow::{Result, ensure};

use super::{Container, Flavour, Lab, Machine, directory::Account, ssh};
use crate::command::Run;

static MACHINES: [Machine; 4] = [
    Machine::container("dc1", 21),
    Machine::container("dc2", 22),
    Machine::container("n1", 23),
    Machine::container("n2", 24),
];

pub const CLASS: &str = "'student[01-30]': {groups: [class]}, ann: {groups: [class, teachers], ssh_keys: [KEY]}";
pub const CHOSEN: Account = Account { name: "student01", password: "chosen by myself" };

/// `dc1` and `n2` have a later Samba and sssd than `dc2` and `n1`.
pub fn containers(lab: &Lab) -> [Container<'_>; 4] {
    let [dc1, dc2, n1, n2] = MACHINES.each_ref().map(|machine| lab.container(machine));
    [dc1.of_flavour(Flavour::UbuntuLike), dc2, n1, n2.of_flavour(Flavour::UbuntuLike)]
}

/// The first server has ufw. The second has Muster's firewall, and users log in to it too. Nothing names a resolver.
pub fn apply(lab: &Lab, users: &str) -> Result<()> {
    let inventory = format!(
        "version: 1
cluster: lab
domain: lab.test
controller: {{addresses: [10.77.0.1]}}
admin: {{user: labadmin, ssh_keys: [KEY]}}
nodes:
  dc1: {{}}
  dc2: {{roles: [member], config: {{firewall: {{ssh: {{ports: [22], from: [anywhere]}}}}}}}}
  n[1-2]: {{roles: [member]}}
directory: {{type: hosted, domain: ad.lab.test, servers: [dc1, dc2], groups: {{class: {{}}, teachers: {{}}}}, users: {{{users}}}}}
roles:
  member: {{ssh: {{password_login: true}}, directory: {{login_groups: [class], sudo_groups: [teachers]}}}}"
    );
    lab.controller().apply(&inventory.replace("KEY", &format!("'{}'", ssh::admin_public_key(lab)?)))?;
    lab.controller().trust_hosts()
}

pub fn with_first_password(lab: &Lab, name: &str) -> Result<Account> {
    let password = lab.controller().text(&["user", "password", name])?;
    Ok(Account { name: name.to_owned().leak(), password: password.leak().trim() })
}

pub fn edit(lab: &Lab, old: &str, new: &str) -> Result<()> {
    let inventory = fs::read_to_string(lab.controller().inventory_file())?;
    ensure!(inventory.contains(old), "the inventory has no {old}");
    lab.controller().apply(&inventory.replace(old, new))
}

pub fn wait(lab: &Lab, nodes: &str) -> Result<()> {
    lab.controller().command(&["wait", nodes, "--timeout", "10m"])?.run()
}
