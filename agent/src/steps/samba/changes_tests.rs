//! The comparison, against a directory in memory that takes edits as LDAP does.

use std::collections::{BTreeMap, HashSet};

use muster_proto::spec::Samba;
use serde_json::{Value, json};

use super::changes::{Changes, Found, compare};
use crate::host::samba::{Edit, Record};

#[derive(Default, Clone)]
struct Directory {
    records: BTreeMap<String, Record>,
    tombstones: Vec<Record>,
}

fn spec(serial: i64, users: Value) -> Samba {
    let complete = |(name, keys): (&String, &Value)| {
        let mut user = json!({
            "is_pinned": false, "groups": ["class"], "ssh_keys": [], "is_locked": false, "lock_serial": 0, "password_serial": 0,
        });
        user.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        (name.clone(), user)
    };
    let users: serde_json::Map<_, _> = users.as_object().unwrap().iter().map(complete).collect();
    let groups = json!({"class": {"gid": 5000, "is_pinned": false}});
    let samba = json!({"domain": "d.org", "servers": [], "founding": "", "clients": [], "serial": serial, "groups": groups, "users": users});
    serde_json::from_value(samba).unwrap()
}

impl Directory {
    fn compare(&self, samba: &Samba) -> Changes {
        let accounts = Vec::from_iter(self.records.values().cloned());
        let found = Found { base: "DC=d", domain_sid: &[1, 0, 9], accounts: &accounts, tombstones: &self.tombstones };
        compare(samba, &found, &HashSet::new())
    }

    /// Returns what is left to say, after a check that nothing is left to do.
    fn follow(&mut self, samba: &Samba) -> String {
        for change in self.compare(samba).list {
            let serial = samba.users.get(change.name.as_str()).map_or(0, |user| user.password_serial);
            let text = format!("first {serial}");
            self.edit(&change.name, &change.dn, change.completed(change.sets_password.then_some((&text, serial))));
        }
        let Changes { list, faults, warnings } = self.compare(samba);
        assert!(list.is_empty(), "{list:?}");
        faults.into_iter().chain(warnings).collect::<Vec<_>>().join("\n")
    }

    fn edit(&mut self, name: &str, dn: &str, edits: Vec<Edit>) {
        let record = self.records.entry(name.into()).or_insert_with(|| Record { dn: dn.into(), ..Record::default() });
        for edit in edits {
            let (Edit::Add(attribute, values) | Edit::Delete(attribute, values) | Edit::Replace(attribute, values)) =
                &edit;
            let present = record.attributes.entry(attribute.to_lowercase()).or_default();
            match &edit {
                Edit::Add(..) => present.extend(values.clone()),
                Edit::Delete(..) => present.retain(|value| !values.contains(value)),
                Edit::Replace(..) => *present = values.clone(),
            }
        }
        if record.text("objectClass") == "group" {
            record.attributes.insert("grouptype".into(), vec![b"-2".into()]);
        }
    }

    fn is_disabled(&self, name: &str) -> bool {
        self.records[name].number::<u32>("userAccountControl").unwrap() & 2 != 0
    }

    fn password(&self, name: &str) -> String {
        self.records[name].text("unicodePwd").replace(['\0', '"'], "")
    }

    fn members(&self) -> Vec<&str> {
        self.records["class"]
            .values("member")
            .iter()
            .map(|dn| str::from_utf8(dn).unwrap().split(',').next().unwrap())
            .collect()
    }
}

#[test]
fn only_a_newer_reset_replaces_a_chosen_password() {
    let mut directory = Directory::default();
    let with = |serial, reset: i64| {
        spec(serial, json!({"ann": {"uid": 60001, "password_serial": reset, "ssh_keys": [format!("key {serial}")]}}))
    };
    directory.follow(&with(1, 0));
    for (serial, reset, password) in [(2, 0, "chosen"), (3, 3, "first 3"), (4, 3, "chosen"), (5, 0, "chosen")] {
        directory.edit("ann", "", vec![Edit::set("unicodePwd", "chosen")]);
        assert_eq!(directory.follow(&with(serial, reset)).contains("forgotten a reset of ann"), serial == 5);
        assert_eq!(directory.password("ann"), password, "{serial}");
    }
}

#[test]
fn an_older_spec_undoes_nothing_and_a_restore_lifts_no_lock() {
    let mut directory = Directory::default();
    let old = spec(1, json!({"ann": {"uid": 60001}, "bo": {"uid": 60002, "ssh_keys": ["key"]}}));
    directory.follow(&old);
    directory
        .follow(&spec(2, json!({"ann": {"uid": 60001, "is_locked": true, "lock_serial": 2}, "cy": {"uid": 60003}})));
    assert!(directory.follow(&old).contains("newer accounts"));
    assert_eq!(["ann", "bo", "cy"].map(|name| directory.is_disabled(name)), [true, true, false]);
    assert_eq!(directory.members(), ["CN=ann", "CN=cy"]);
    assert!(directory.records["bo"].values("altSecurityIdentities").is_empty());

    assert!(directory.follow(&Samba { serial: 3, ..old }).starts_with("ann stays locked"));
    assert_eq!(["ann", "bo", "cy"].map(|name| directory.is_disabled(name)), [true, false, true]);
    assert_eq!(directory.follow(&spec(4, json!({"ann": {"uid": 60001, "lock_serial": 4}}))), "");
    assert!(!directory.is_disabled("ann"));
}

#[test]
fn what_was_made_by_hand_is_left_alone() {
    let mut directory = Directory::default();
    directory.follow(&spec(1, json!({"ann": {"uid": 60001}})));
    directory.edit("eve", "CN=Eve", vec![Edit::set("sAMAccountName", "Eve"), Edit::set("uidNumber", 60003)]);
    directory.edit("class", "", vec![Edit::Add("member", vec![b"CN=Eve".into()])]);
    let before = directory.records["eve"].attributes.clone();
    let said = directory.follow(&spec(2, json!({"eve": {"uid": 60002}, "fay": {"uid": 60003}, "gus": {"uid": 60004}})));
    assert!(
        said.contains("eve is CN=Eve, which Muster did not make")
            && said.contains("fay cannot have the uid 60003, which eve has")
    );
    assert!(directory.records["eve"].attributes == before && !directory.records.contains_key("fay"));
    assert_eq!(directory.members(), ["CN=Eve", "CN=gus"]);
}

#[test]
fn only_the_inventory_can_move_an_id() {
    let mut directory = Directory::default();
    directory.follow(&spec(1, json!({"ann": {"uid": 60001}, "bo": {"uid": 60002}})));
    let said = directory.follow(&spec(2, json!({"bo": {"uid": 60003, "is_locked": true, "lock_serial": 2}})));
    assert_eq!(
        said,
        "bo has the uid 60002 in the directory, not 60003; give it `uid: 60002`, and apply with `--allow renumbering`"
    );
    assert!(directory.is_disabled("bo") && directory.records["bo"].text("uidNumber") == "60002");
    let swapped =
        json!({"ann": {"uid": 60002, "is_pinned": true}, "bo": {"uid": 60001, "is_pinned": true, "lock_serial": 3}});
    assert_eq!(directory.follow(&spec(3, swapped)), "");
    assert_eq!(directory.records["ann"].text("uidNumber"), "60002");
}

#[test]
fn every_server_makes_the_same_account_and_none_reuses_a_deleted_one() {
    let samba = spec(1, json!({"ann": {"uid": 5000, "group": "class", "expires": "1970-01-01"}}));
    let [mut one, mut other] = [Directory::default(), Directory::default()];
    assert_eq!([one.follow(&samba), other.follow(&samba)], ["", ""]);
    assert_eq!(one.records["ann"].attributes, other.records["ann"].attributes);
    assert_eq!(one.records["ann"].text("accountExpires"), "116445600000000000");
    assert_eq!(
        ["ann", "class"].map(|name| one.records[name].bytes("objectSid")),
        [[1, 1, 9, 16, 39, 0, 32], [1, 1, 9, 17, 39, 0, 32]]
    );
    one.tombstones.extend(one.records.remove("ann"));
    one.follow(&samba);
    assert_ne!(one.records["ann"].bytes("objectGUID"), other.records["ann"].bytes("objectGUID"));
    assert!(one.records["ann"].bytes("objectSid").is_empty());
}
