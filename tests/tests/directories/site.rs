//! What these tests do as an operator, as a user, and as a node that only asks to join.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_proto::v1::{JoinTicket, PrepareJoinRequest, node_client::NodeClient};
use muster_tests::command::{Run, eventually, printed};
use muster_tests::lab::directory::{self, Account, JOINER};
pub use muster_tests::lab::logins::{PATIENCE, change_password, is_refused, log_in, may_sudo};
use muster_tests::lab::{Container, Lab, ssh};
use muster_tests::sandbox::{RawNode, block_on};

/// The keys of `directory` that every test of Active Directory has.
pub const DOMAIN: &str = "type: active-directory, domain: lab.test, account: {user: joiner, secret: join_password}";
pub const OU: &str = "ou: 'OU=Nodes,DC=lab,DC=test'";

/// `body` is an inventory less its head and its secrets. Every node has DNS and takes passwords.
pub fn apply(lab: &Lab, body: &str) -> Result<()> {
    let head = format!(
        "version: 1\ncluster: lab\ndomain: lab.test\ncontroller: {{addresses: [10.77.0.1]}}\n\
         admin: {{user: labadmin, ssh_keys: ['{}']}}\n\
         secrets: {{join_password: {{}}, bind_password: {{}}, guest_password: {{generate: passphrase}}}}\n\
         roles: {{all: {{dns: {{servers: [10.77.0.1]}}, ssh: {{password_login: true}}}}}}\n",
        ssh::admin_public_key(lab)?
    );
    let controller = lab.controller();
    fs::copy(directory::ca_certificate(lab), lab.path("ca.pem"))?;
    fs::write(controller.inventory_file(), head + body)?;
    controller.command(&["apply", "--create", "--yes"])?.arg(controller.inventory_file()).run()?;
    controller.trust_hosts()
}

/// Applies the first inventory, sets the join password and starts the controller.
pub fn open(lab: &Lab, body: &str) -> Result<()> {
    apply(lab, body)?;
    lab.controller().set_secret("join_password", JOINER.password)?;
    lab.controller().serve()
}

pub fn wait(lab: &Lab, nodes: &str) -> Result<()> {
    lab.controller().command(&["wait", nodes, "--timeout", "4m"])?.run()
}

/// A timeout or a wrong password would be refused too, and prove nothing about groups.
pub fn is_refused_by_group(node: &Container, account: &Account) -> Result<()> {
    is_refused(node, account)?;
    let denial = format!("journalctl --output cat | grep 'Refused user {}'", account.name);
    node.sudo(&denial).map(drop).context("the refusal did not come from the access rules")
}

/// Puts the admin's key in a user's home, which it makes if need be.
pub fn give_key(lab: &Lab, node: &Container, account: &Account) -> Result<()> {
    let (name, key) = (account.name, ssh::admin_public_key(lab)?);
    let script = format!(
        "home=$(getent passwd {name} | cut -d: -f6); mkdir -p $home/.ssh; echo '{key}' >$home/.ssh/authorized_keys
         chown -R {name}: $home"
    );
    node.sudo(&script).map(drop)
}

/// Waits for a login by that key to be admitted or refused. sssd reads a user anew once its copy is 5 s old, or
/// 30 s after a login by password.
pub fn until_key(node: &Container, account: &Account, is_admitted: bool) -> Result<()> {
    eventually(&format!("the key of {} is admitted: {is_admitted}", account.name), Duration::from_secs(120), || {
        let mut ssh = node.ssh().option("PreferredAuthentications=publickey").option("LogLevel=INFO").as_user(account);
        let login = ssh.arg("true").outcome()?;
        // A key that sshd does not know gives "Permission denied". PAM's refusal comes after the key was accepted.
        let by_pam = login.status.code() == Some(255) && printed(&login).contains("Connection closed");
        ensure!(if is_admitted { login.status.success() } else { by_pam }, "{login:?}");
        Ok(())
    })
}

pub fn enrol(lab: &Lab, name: &str) -> Result<RawNode> {
    enrol_with(lab, &lab.controller().text(&["user-data", name])?)
}

pub fn enrol_with(lab: &Lab, user_data: &str) -> Result<RawNode> {
    let mut node = RawNode::from_user_data(user_data)?;
    lab.network().inside(|| block_on(node.enrol()))?;
    Ok(node)
}

/// The controller's answer, or its reason for giving none.
pub fn ask_to_join(lab: &Lab, node: &RawNode) -> Result<Result<JoinTicket, String>> {
    lab.network().inside(|| {
        block_on(async {
            let answer = NodeClient::new(node.connect().await?.0).prepare_join(PrepareJoinRequest {}).await;
            Ok(answer.map(tonic::Response::into_inner).map_err(|status| status.message().to_owned()))
        })
    })
}

pub fn ticket(lab: &Lab, node: &RawNode) -> Result<JoinTicket> {
    ask_to_join(lab, node)?.map_err(anyhow::Error::msg)
}

pub fn is_denied(lab: &Lab, node: &RawNode, cause: &str) -> Result<()> {
    let answer = ask_to_join(lab, node)?;
    ensure!(answer.as_ref().is_err_and(|reason| reason.contains(cause)), "expected {cause:?}, and got {answer:?}");
    Ok(())
}
