//! Puts sssd and the check of `login_groups` into PAM and NSS, by way of the tool that manages them.

use anyhow::{Result, ensure};
use muster_proto::spec::Directory;

use super::{
    access, authselect,
    pam::{self, SSS},
    site_files::{STACKS, Wanted, plan_file},
};
use crate::{
    host::{Command, Family, Host},
    plan::Plan,
};

const NSSWITCH: &str = "/etc/nsswitch.conf";
const COMMON_ACCOUNT: &str = "/etc/pam.d/common-account";
/// Otherwise it has Debian's `common-*` files.
pub fn has_rhel_layout(host: &Host, family: Family) -> bool {
    family == Family::RedHat || host.exists("/etc/pam.d/password-auth")
}

/// Returns whether PAM or NSS is to change, and so must be planned again: a stack gets sssd in one round, and the check
/// of the groups in the next. The item's other files must have been named by now.
pub fn plan(plan: &mut Plan, directory: &Directory) -> Result<bool> {
    let (host, wanted) = (plan.host, Wanted::by(directory));
    if wanted.group_rules {
        access::plan_group_list(plan, directory)?;
    }
    let before = plan.changes().len();
    if host.exists(COMMON_ACCOUNT) {
        plan_file(plan, COMMON_ACCOUNT, wanted)?;
    }
    if let Some(current) = authselect::current(host)? {
        let selection = authselect::plan_profile(plan, &current, wanted)?;
        let is_edited = plan.changes().len() > before;
        plan.release_other_files()?;
        let selects = is_edited || selection != current || verify(host, wanted).is_err();
        if selects {
            plan.run(selection.select());
        }
        if !is_edited {
            plan.check(move |context| verify(&context.host, wanted));
        }
        return Ok(selects);
    }
    if has_rhel_layout(host, host.family()?) {
        for path in STACKS.map(|name| format!("/etc/pam.d/{name}")).iter().filter(|path| host.exists(path)) {
            plan_file(plan, path, wanted)?;
        }
        plan_file(plan, NSSWITCH, wanted)?;
    } else {
        // The package libsss-sudo sees to sudo.
        plan_file(plan, NSSWITCH, Wanted { sudo: false, ..wanted })?;
        if verify_shared_stacks(host).is_err() {
            let enable = Command::new("pam-auth-update", ["--enable", "sss", "mkhomedir"]);
            plan.run(enable.env("DEBIAN_FRONTEND", "noninteractive"));
            plan.check(|context| verify_shared_stacks(&context.host));
        }
    }
    let changes = plan.changes().len() > before;
    if !changes {
        plan.check(move |context| verify(&context.host, wanted));
    }
    Ok(changes)
}

/// For a node that leaves the directory, once its files have been released.
pub fn plan_leave(plan: &mut Plan) -> Result<()> {
    if pam::stack(plan.host, "password-auth")?.iter().any(access::is_group_rule)
        && let Some(current) = authselect::current(plan.host)?
    {
        plan.run(current.select());
    }
    Ok(())
}

/// pam-auth-update succeeds without touching files that were edited by hand.
fn verify_shared_stacks(host: &Host) -> Result<()> {
    let [auth, account, session] = if has_rhel_layout(host, host.family()?) {
        ["password-auth"; 3]
    } else {
        ["common-auth", "common-account", "common-session"]
    };
    for (name, kind) in [(auth, "auth"), (account, "account")] {
        let is_there = pam::stack(host, name)?.iter().any(|rule| rule.is_sssd(kind));
        ensure!(is_there, "/etc/pam.d/{name} has no `{kind}` rule with {SSS}: add it there");
    }
    let makes_homes = pam::stack(host, session)?.iter().any(pam::Rule::makes_homes);
    ensure!(makes_homes, "/etc/pam.d/{session} does not use pam_mkhomedir.so: add it there");
    Ok(())
}

/// Follows the ways in as PAM does, since a service's own file may leave the shared stacks out.
pub fn verify_group_rules(host: &Host, are_wanted: bool) -> Result<()> {
    let shared = if has_rhel_layout(host, host.family()?) { "password-auth" } else { "common-account" };
    for service in [shared, "sshd", "login"] {
        let stack = pam::stack(host, service)?;
        let asks_sssd = stack.iter().any(|rule| rule.is_sssd("account"));
        ensure!(
            asks_sssd || service != "sshd" || stack.is_empty(),
            "/etc/pam.d/sshd would admit any directory user who has a key: include the `account` rules of {shared}"
        );
        let is_there = stack.iter().any(access::is_group_rule);
        ensure!(
            is_there || !are_wanted || !asks_sssd,
            "/etc/pam.d/{service} does not check `login_groups`: put these rules first in it: {}",
            access::group_rules().trim_end().replace('\n', "; ")
        );
        ensure!(
            are_wanted || !is_there,
            "/etc/pam.d/{service} checks {}, which this node does not have: remove that rule",
            access::GROUP_LIST
        );
    }
    Ok(())
}

fn verify(host: &Host, wanted: Wanted) -> Result<()> {
    let names = host.read_text(NSSWITCH)?;
    ensure!(
        pam::with_sssd_names(&names, false) == names,
        "{NSSWITCH} lacks `sss` for passwd, group or initgroups: add it there"
    );
    verify_shared_stacks(host)?;
    verify_group_rules(host, wanted.group_rules)
}

/// Without PAM, sshd asks nobody whether a user with a key may log in.
pub fn verify_sshd(host: &Host) -> Result<()> {
    if host.has_program("sshd") {
        let settings = host.output(&Command::new("sshd", ["-T"]))?.stdout;
        ensure!(
            !settings.lines().any(|line| line == "usepam no"),
            "sshd has `UsePAM no`, and so would admit any directory user who has a key: set `UsePAM yes`"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    #[test]
    fn a_way_in_that_goes_round_the_check_is_named() {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/debian_version", "13");
        sandbox.put(COMMON_ACCOUNT, &format!("{}account required pam_sss.so\n", access::group_rules()));
        let verdict = |sshd, are_wanted| {
            sandbox.put("/etc/pam.d/sshd", sshd);
            verify_group_rules(&sandbox.host, are_wanted).map_err(|error| error.to_string())
        };
        assert_eq!(verdict("@include common-account\n", true), Ok(()));
        assert!(verdict("@include common-account\n", false).unwrap_err().ends_with("remove that rule"));
        assert!(verdict("account required pam_sss.so\n", true).unwrap_err().contains("sshd does not check"));
        assert!(verdict("account required pam_unix.so\n", true).unwrap_err().contains("any directory user"));
    }
}
