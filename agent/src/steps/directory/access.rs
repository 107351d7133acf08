//! Who may log in.
//!
//! sssd asks one access provider only. That is the directory's own, which knows of disabled accounts and of FreeIPA's
//! HBAC rules. So `login_groups` is a list that PAM checks as well. Until PAM does, sssd checks the list instead.

use anyhow::Result;
use muster_proto::spec::{Directory, Provider};

use super::{
    logins::qualified,
    pam::{ASKS_ONLY, Rule, SSS},
    sssd::Settings,
};
use crate::{
    host::Access,
    plan::{Plan, Undo},
    steps::joined,
};

pub const GROUP_LIST: &str = "/etc/security/muster-login-groups";

/// They can refuse a user of sssd's, and admit nobody. The call of pam_sss also brings the user's groups up to date.
pub fn group_rules() -> String {
    format!(
        "account [success=2 default=ignore] pam_localuser.so\n\
         account {ASKS_ONLY} {SSS} quiet\n\
         account [success=ignore default=bad] pam_listfile.so item=group sense=allow onerr=fail file={GROUP_LIST}\n"
    )
}

pub fn is_group_rule(rule: &Rule) -> bool {
    rule.module == "pam_listfile.so" && rule.arguments.contains(GROUP_LIST)
}

/// Options that choose the provider, or that only `simple` reads, take the matter out of Muster's hands.
fn is_the_operators(directory: &Directory) -> bool {
    let mut names = directory.sssd_options.keys().map(|name| name.as_str());
    names.any(|name| name == "access_provider" || name.starts_with("simple_"))
}

pub fn needs_group_rules(directory: &Directory) -> bool {
    !directory.admits_everyone() && !is_the_operators(directory)
}

pub fn plan_group_list(plan: &mut Plan, directory: &Directory) -> Result<()> {
    // It has no header, since pam_listfile takes every line for a name.
    let names: String = directory.login_groups.iter().map(|group| qualified(directory, group) + "\n").collect();
    plan.file(GROUP_LIST, names, Access::root(0o644), Undo::Restore)
}

pub fn settings(directory: &Directory, pam_checks_groups: bool) -> Settings {
    let own = |provider: &str| ("access_provider", provider.to_owned());
    // With no list at all, the simple provider admits everyone.
    if directory.login_groups.is_empty() {
        return [own("deny")].into();
    }
    if !directory.admits_everyone() && (is_the_operators(directory) || !pam_checks_groups) {
        return [own("simple"), ("simple_allow_groups", joined(&directory.login_groups, ", "))].into();
    }
    match directory.provider {
        Provider::Freeipa(_) => [own("ipa")].into(),
        _ if is_the_operators(directory) => [own("simple")].into(),
        // A site's policies on who may log on to Windows were not written for these nodes.
        Provider::ActiveDirectory(_) => [own("ad"), ("ad_gpo_access_control", "disabled".into())].into(),
        Provider::Ldap(_) => [own("ldap")].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::directory;

    fn with_groups(groups: &[&str]) -> Directory {
        Directory { login_groups: groups.iter().map(|group| group.parse().unwrap()).collect(), ..directory() }
    }

    #[test]
    fn sssd_checks_the_groups_until_pam_does() {
        let directory = with_groups(&["Lab Users", "ops"]);
        assert_eq!(settings(&directory, false)["access_provider"], "simple");
        assert_eq!(settings(&directory, false)["simple_allow_groups"], "Lab Users, ops");
        assert_eq!(settings(&directory, true)["access_provider"], "ad");
    }

    #[test]
    fn only_the_word_everyone_admits_everyone() {
        assert!(!needs_group_rules(&with_groups(&["everyone"])) && needs_group_rules(&with_groups(&["ops"])));
        assert_eq!(settings(&with_groups(&["everyone"]), false)["access_provider"], "ad");
        assert_eq!(settings(&with_groups(&[]), true)["access_provider"], "deny");
    }

    #[test]
    fn options_for_the_simple_provider_keep_their_meaning() {
        let sssd_options = [("simple_allow_users".parse().unwrap(), "bob".parse().unwrap())].into();
        let directory = Directory { sssd_options, ..directory() };
        assert!(!needs_group_rules(&directory));
        assert_eq!(settings(&directory, true)["simple_allow_groups"], "Lab Users");
    }
}
