//! What an agent must be able to do to follow a spec. One that lacks a capability refuses the spec, and names it.
//!
//! An agent ignores a key that it does not know, and would report ready without it. So each step that 0.1.0 lacks is a
//! capability of the same name, and each new field within an older step needs a row in `ADDITIONS`.

use super::{Spec, StepName};
use crate::{LocalName, SysctlName, UnitName};

/// All that 0.1.0 can do.
const BASE: &str = "base";
const BASE_STEPS: [StepName; 18] = {
    use StepName::*;
    [
        Hostname, Hosts, Ssh, Dns, Time, Accounts, Packages, Directory, Disks, Exports, Mounts, Files, Kernel,
        Firewall, Services, Hooks, Checks, Expect,
    ]
};

struct Addition {
    capability: &'static str,
    is_used: fn(&Spec) -> bool,
}

const ADDITIONS: &[Addition] = &[
    Addition {
        capability: "metadata-users",
        is_used: |spec| spec.metadata_guard.as_ref().is_some_and(|guard| !guard.users.is_empty()),
    },
    Addition {
        capability: "package-architectures",
        is_used: |spec| spec.packages.keys().any(|name| name.architecture().is_some()),
    },
    Addition { capability: "absent-files", is_used: |spec| spec.files.values().any(|file| file.absent) },
    Addition { capability: "file-blocks", is_used: |spec| spec.files.values().any(|file| file.block) },
    Addition { capability: "blocks-at-start", is_used: |spec| spec.files.values().any(|file| file.at_start) },
    Addition { capability: "open-ports", is_used: |spec| !spec.open_ports.is_empty() },
    Addition { capability: "downloads", is_used: |spec| spec.files.values().any(|file| file.download.is_some()) },
    Addition { capability: "hosted-directory", is_used: |spec| spec.hosted_directory().is_some() },
    Addition { capability: "directory-keys", is_used: |spec| spec.samba.as_ref().is_some_and(|it| it.key_serial != 0) },
    Addition { capability: "drain", is_used: |spec| spec.drain.is_some() },
    Addition { capability: "sysctl-names", is_used: |spec| !spec.kernel.sysctl.keys().all(is_base_sysctl) },
    Addition { capability: "unit-names", is_used: |spec| !spec.services.keys().all(is_base_unit) },
    Addition {
        capability: "account-names",
        is_used: |spec| {
            let further_groups = spec.users.values().flat_map(|user| &user.groups);
            !spec.users.keys().chain(spec.groups.keys()).chain(further_groups).all(is_base_account)
        },
    },
];

/// Whether this release's agent has it.
pub fn has_capability(name: &str) -> bool {
    name == BASE || StepName::named(name).is_some() || ADDITIONS.iter().any(|addition| addition.capability == name)
}

impl Spec {
    pub fn capabilities(&self) -> Vec<String> {
        let is_needed = |step: &StepName| self.uses(*step) || self.held.iter().any(|hold| hold.step == *step);
        let steps = StepName::ALL.into_iter().filter(|step| !BASE_STEPS.contains(step)).filter(is_needed);
        let additions = ADDITIONS.iter().filter(|addition| (addition.is_used)(self));
        let additions = additions.map(|addition| addition.capability.to_owned());
        [BASE.to_owned()].into_iter().chain(additions).chain(steps.map(|step| step.to_string())).collect()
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
    use std::{collections::BTreeSet, fs};

    use serde_json::{Value, json};

    use super::*;

    fn needs(keys: Value) -> Vec<String> {
        spec(keys).capabilities()
    }

    fn spec(mut keys: Value) -> Spec {
        let head = json!({"name": "n1", "cluster": "c", "domain": "c.internal", "controllers": []});
        keys.as_object_mut().unwrap().extend(head.as_object().unwrap().clone());
        serde_json::from_value::<Spec>(keys).unwrap()
    }

    /// Each `Type.field` and `Type.Variant`, from the source, since no list of them could be trusted to be complete.
    fn declared_fields() -> BTreeSet<String> {
        let mut fields = BTreeSet::new();
        let is_derive = |line: &str| line.trim().starts_with("#[derive(") && line.contains("Serialize");
        for path in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/src/spec/**/*.rs")).unwrap() {
            let source = fs::read_to_string(path.unwrap()).unwrap();
            for item in source.split("\n\n").filter(|item| item.lines().any(is_derive)) {
                let lines = item.lines().filter(|line| !line.trim().starts_with(['#', '/']));
                let code = lines.collect::<Vec<_>>().join(" ");
                let words: Vec<_> = code.split([' ', '{', '(', ',']).filter(|word| !word.is_empty()).collect();
                let owner = words[2];
                let named = words.iter().filter_map(|word| word.strip_suffix(':'));
                let variants = item.lines().filter_map(|line| line.strip_prefix("    ")).filter(|_| words[1] == "enum");
                let variants = variants.filter_map(|line| line.split([' ', '(', ',']).next());
                let names = named.chain(variants).filter(|name| name.starts_with(char::is_alphabetic));
                fields.extend(names.map(|name| format!("{owner}.{name}")));
            }
        }
        let of_steps = BASE_STEPS.iter().flat_map(|step| step.keys());
        fields.into_iter().chain(of_steps.map(|key| format!("Spec.{key}"))).collect()
    }

    #[test]
    fn each_field_names_the_capability_that_covers_it() {
        let listed = include_str!("fields.txt").lines().filter(|line| !line.starts_with('#'));
        let mut covered = BTreeSet::new();
        for (capability, fields) in listed.map(|line| line.split_once(": ").unwrap()) {
            assert!(has_capability(capability), "{capability} needs a row in `ADDITIONS`");
            let (owner, names) = fields.split_once(' ').unwrap();
            covered.extend(names.split(' ').map(|name| format!("{owner}.{name}")));
        }
        let declared = declared_fields();
        let differing: Vec<_> = declared.symmetric_difference(&covered).collect();
        assert!(differing.is_empty(), "proto/src/spec/fields.txt and the source differ in {differing:?}");
    }

    #[test]
    fn a_step_that_is_not_used_leaves_every_spec_as_it_was() {
        let json = serde_json::to_value(spec(json!({}))).unwrap();
        for key in StepName::ALL.iter().filter(|step| !BASE_STEPS.contains(step)).flat_map(|step| step.keys()) {
            assert!(json.get(key).is_none(), "`{key}` needs `skip_serializing_if`");
        }
        assert!(StepName::ALL.iter().all(|step| !spec(json!({})).uses(*step)));
        assert!(spec(json!({"groups": {"a": {"gid": 900}}})).uses(StepName::Accounts));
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
            (json!({"files": {"/a": {"absent": true}}}), "absent-files"),
            (json!({"files": {"/a": {"block": true}}}), "file-blocks"),
            (json!({"proxy": {"url": "http://squid:3128", "except": []}}), "proxy"),
            (json!({"groups": {"3d": {"gid": 900}}}), "account-names"),
        ] {
            assert_eq!(needs(keys), ["base", capability]);
            assert!(has_capability(capability));
        }
    }
}
