//! What an agent must be able to do to follow a spec. One that lacks a capability refuses the spec, and names it.

use super::Spec;
use crate::{LocalName, SysctlName, UnitName};

/// What this release's agent can do.
pub const CAPABILITIES: &[&str] =
    &["base", "metadata-users", "package-architectures", "sysctl-names", "unit-names", "account-names"];

impl Spec {
    pub fn capabilities(&self) -> Vec<String> {
        let further_groups = self.users.values().flat_map(|user| &user.groups);
        let mut accounts = self.users.keys().chain(self.groups.keys()).chain(further_groups);
        let needs = [
            ("base", true),
            ("metadata-users", self.metadata_guard.as_ref().is_some_and(|guard| !guard.users.is_empty())),
            ("package-architectures", self.packages.keys().any(|name| name.architecture().is_some())),
            ("sysctl-names", !self.kernel.sysctl.keys().all(is_base_sysctl)),
            ("unit-names", !self.services.keys().all(is_base_unit)),
            ("account-names", !accounts.all(is_base_account)),
        ];
        needs.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name.to_owned()).collect()
    }
}

fn starts_plainly(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

fn is_base_sysctl(name: &SysctlName) -> bool {
    name.as_str().split('.').all(starts_plainly) && !name.as_str().contains(['+', '@', '*', '?', '[', '!', ']'])
}

fn is_base_unit(name: &UnitName) -> bool {
    let name = name.as_str();
    let ends_otherwise = ["@", ".service", ".slice"].iter().any(|end| name.ends_with(end));
    starts_plainly(name) && name.len() <= 200 && !name.contains("@.") && !ends_otherwise
}

fn is_base_account(name: &LocalName) -> bool {
    !name.as_str().starts_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn needs(mut keys: Value) -> Vec<String> {
        let head = json!({"name": "n1", "cluster": "c", "domain": "c.internal", "controllers": []});
        keys.as_object_mut().unwrap().extend(head.as_object().unwrap().clone());
        serde_json::from_value::<Spec>(keys).unwrap().capabilities()
    }

    #[test]
    fn only_a_form_that_a_base_agent_cannot_read_needs_more() {
        let plain = json!({
            "metadata_guard": {"addresses": [], "port": 80},
            "packages": {"glibc.i686": "present"},
            "kernel": {"sysctl": {"net/ipv4/conf/ib0.8001/rp_filter": "2"}},
            "services": {r"worker@a\x2db:1": {}, "fstrim.timer": {}},
            "groups": {"_a1": {"gid": 900}},
        });
        assert_eq!(needs(plain), ["base"]);
        for (keys, capability) in [
            (json!({"metadata_guard": {"addresses": [], "port": 80, "users": ["ssm"]}}), "metadata-users"),
            (json!({"packages": {"libc6:i386": "present"}}), "package-architectures"),
            (json!({"kernel": {"sysctl": {"net.ipv4.conf.eth*.rp_filter": "2"}}}), "sysctl-names"),
            (json!({"services": {"worker@.service": {}}}), "unit-names"),
            (json!({"services": {"jobs.slice": {}}}), "unit-names"),
            (json!({"groups": {"3d": {"gid": 900}}}), "account-names"),
        ] {
            assert_eq!(needs(keys), ["base", capability]);
            assert!(CAPABILITIES.contains(&capability));
        }
    }
}
