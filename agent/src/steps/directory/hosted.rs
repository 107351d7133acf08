//! What a member does otherwise when the cluster hosts the directory. It is sent no account, and so asks each time.

use anyhow::Result;
use muster_proto::{ComputerName, Spec};

use super::membership::DRAFT_KEYTAB;
use crate::host::{Command, Host, sshd::Setting};

/// sssd's defaults would take 15 s to notice a new user, and minutes to notice a lock or another id.
pub const FRESH_USERS: &str = "[nss]\nentry_negative_timeout = 1\nmemcache_timeout = 3\n\n\
    [pam]\npam_initgroups_scheme = always\npam_id_timeout = 2\n\n[pac]\npac_lifetime = 1\n";

pub fn settings() -> impl Iterator<Item = (&'static str, String)> {
    let settings = [
        ("entry_cache_user_timeout", "2"),
        // A group of thousands takes seconds to fetch. A login asks for the user's own groups.
        ("entry_cache_group_timeout", "600"),
        ("ldap_user_ssh_public_key", "altSecurityIdentities"),
        ("auto_private_groups", "hybrid"),
        // There is one domain, with no DNS, and its groups without ids are of no use here.
        ("ad_enable_gc", "false"),
        ("dyndns_update", "false"),
        ("ldap_use_tokengroups", "false"),
        ("subdomains_provider", "none"),
        // After an outage sssd would go on with its cache for up to an hour, and admit a user who is locked by then.
        ("offline_timeout", "5"),
        ("offline_timeout_max", "10"),
        ("offline_timeout_random_offset", "5"),
    ];
    settings.into_iter().map(|(name, value)| (name, value.to_owned()))
}

pub fn sshd_settings(spec: &Spec) -> Vec<Setting> {
    let is_member = spec.directory.as_ref().is_some_and(|directory| directory.hosted().is_some());
    let settings =
        [("AuthorizedKeysCommand", "/usr/bin/sss_ssh_authorizedkeys %u"), ("AuthorizedKeysCommandUser", "nobody")];
    settings.into_iter().filter(|_| is_member).map(|(name, value)| (name, value.into())).collect()
}

/// A server has its computer account already.
pub fn export_own_keys(host: &Host, name: &ComputerName) -> Result<()> {
    host.remove(DRAFT_KEYTAB)?;
    host.run(&Command::new("samba-tool", ["domain", "exportkeytab", DRAFT_KEYTAB, &format!("--principal={name}$")]))
        .map(drop)
}
