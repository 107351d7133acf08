//! A domain that has no certificate, is found in DNS, keeps POSIX ids, and at first has a clock six minutes fast.

use anyhow::{Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::directory::{self, Account, samba_tool};
use muster_tests::lab::{Lab, Machine, stage};

use crate::site::{self, DOMAIN, OU};

static NODE: Machine = Machine::container("login1", 21);
const USER: Account = Account { name: "paula", password: "P4ula-has-a-uid" };

#[test]
#[ignore = "needs the lab: run make test as root"]
fn a_node_joins_a_domain_without_tls() -> Result<()> {
    Lab::test(|lab| {
        let node = lab.container(&NODE);
        let directory = format!("directory: {{{DOMAIN}, {OU}, id_mapping: false, qualified_names: true}}");
        stage("a clock that is six minutes off holds the join back", || {
            samba_tool(lab, &["group", "add", "Physics", "--gid-number=7100", "--nis-domain=lab"]).run()?;
            samba_tool(lab, &["user", "add", USER.name, USER.password, "--uid-number=7101", "--gid-number=7100"])
                .run()?;
            samba_tool(lab, &["group", "addmembers", "Physics", USER.name]).run()?;
            directory::restart_without_tls(lab, 6)?;
            let role = "{directory: {login_groups: [Physics], sudo_groups: [Physics]}}";
            site::open(lab, &format!("{directory}\nnodes: {{login1: {{config: {role}}}}}"))?;
            node.launch()?;
            lab.controller()
                .until_reported(NODE.name, &["directory: failed: clock: this node's is 6m behind that of dc1"])?;
            node.sudo("test ! -e /etc/krb5.keytab")
        })?;
        stage("the node joins by itself once the clocks agree", || {
            directory::restart_without_tls(lab, 0)?;
            site::wait(lab, NODE.name)
        })?;
        stage("ids come from the directory", || {
            let user = Account { name: "paula@lab.test", ..USER };
            let seen = site::log_in(&node, &user, "echo $(id -un) $(id -u) $(id -g) $PWD")?;
            ensure!(seen == "paula@lab.test 7101 7100 /home/paula", "the login saw {seen}");
            ensure!(site::may_sudo(&node, &user)?);
            node.changes_nothing()
        })?;
        stage("a node that leaves keeps nothing of the domain", || {
            site::apply(lab, &format!("{directory}\nnodes: {{login1: {{}}}}"))?;
            site::wait(lab, NODE.name)?;
            node.sudo(
                "cd /etc; for file in krb5.keytab sssd/sssd.conf sudoers.d/muster-directory; do test ! -e $file; done",
            )?;
            node.sudo("test -z \"$(grep pam_listfile /etc/pam.d/common-account)\"")?;
            site::is_refused(&node, &Account { name: "paula@lab.test", ..USER })
        })
    })
}
