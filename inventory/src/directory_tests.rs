//! `directory`, `users` and `groups`, from text to specs or to errors.

use muster_proto::Spec;

use crate::tests::{KEY, errors, spec, valid};

const SECRETS: &str = "secrets: {join: {}, reader: {}, guest: {generate: passphrase}, blob: {generate: bytes}}\n";
const DOMAIN: &str = "type: active-directory, domain: d.org, id_mapping: true, account: {user: u, secret: join}";
const LDAP: &str = "type: ldap, servers: [ldap.d.org], base: 'ou=People,dc=d,dc=org'";

fn inventory(directory: &str, role: &str) -> String {
    format!("{SECRETS}directory: {{{directory}}}\nnodes: {{n1: {{config: {{{role}}}}}, n2: {{}}}}\n")
}

fn secrets(spec: &Spec) -> Vec<&str> {
    spec.secrets().into_iter().map(|name| name.as_str()).collect()
}

#[test]
fn members_get_the_bind_password_and_never_the_accounts() {
    let member = "directory: {login_groups: [staff]}";
    let bound = valid(&inventory(&format!("{LDAP}, bind: {{user: 'cn=r', secret: reader}}"), member));
    assert_eq!(secrets(&spec(&bound, "n1")), ["reader"]);
    assert_eq!(spec(&bound, "n1").directory.unwrap().domain.as_str(), "d.org");
    assert!(secrets(&spec(&bound, "n2")).is_empty());
    assert!(secrets(&spec(&valid(&inventory(DOMAIN, member)), "n1")).is_empty());
}

#[test]
fn a_set_of_users_is_numbered_and_names_its_secret() {
    let role =
        "groups: {g02: {gid: 7}}, users: {'g[01-03]': {uid_from: 70001, home: /u/%u, password: {secret: guest}}}";
    let spec = spec(&valid(&inventory(DOMAIN, role)), "n1");
    let row = |(name, user): (_, &muster_proto::spec::User)| {
        format!("{name} {} {} {}", user.uid, user.home, user.group.is_some())
    };
    let rows: Vec<_> = spec.users.iter().map(row).collect();
    assert_eq!(rows, ["g01 70001 /u/g01 false", "g02 70002 /u/g02 true", "g03 70003 /u/g03 false"]);
    assert_eq!(secrets(&spec), ["guest"]);
}

#[test]
fn an_unknown_address_holds_only_the_users_that_read_it() {
    let keys = format!(r#"ssh_keys: ['from="{{{{ node.ip }}}}" {KEY}']"#);
    let spec = spec(&valid(&inventory(DOMAIN, &format!("users: {{a: {{uid: 5, {keys}}}, b: {{uid: 6}}}}"))), "n1");
    assert_eq!((spec.users.len(), spec.held[0].item.as_str()), (1, "user a"));
}

#[test]
fn an_id_is_the_same_on_every_node() {
    let found =
        errors("nodes:\n  n1: {config: {users: {ann: {uid: 5001}}}}\n  n2: {config: {users: {ann: {uid: 5002}}}}");
    assert_eq!(found, ["3:25 ann has the uid 5002 on n2 and 5001 on n1"]);
}

#[test]
fn each_bad_value_names_its_cause() {
    let role = |role: &str| inventory(DOMAIN, role);
    let user = |user: &str| role(&format!("users: {{ann: {{uid: 5001, {user}}}}}"));
    for (body, cause) in [
        (inventory("type: nis", ""), "unknown value `nis`"),
        (inventory(&format!("{DOMAIN}, servers: [10.0.0.1]"), ""), "cannot use an address"),
        (inventory(&format!("{DOMAIN}, bind: {{user: u, secret: join}}"), ""), "goes only with `type: ldap`"),
        (inventory(&format!("{LDAP}, account: {{user: u, secret: join}}"), ""), "nodes search as `bind`"),
        (inventory(&format!("{LDAP}, id_mapping: true"), ""), "only Active Directory maps ids"),
        (inventory(&format!("{LDAP}, bind: {{user: u, secret: blob}}"), ""), "not generated as a password"),
        (inventory("type: ldap, servers: ['http://a'], base: dc=a", ""), "not an LDAP server"),
        (inventory("type: ldap, servers: [a]", "directory: {login_groups: [x]}"), "needs `base`"),
        (inventory("type: freeipa, domain: d.org, account: {user: u, secret: join}", ""), "needs `ca_file`"),
        (role("directory: {login_groups: [x], sudo_groups: [everyone]}"), "cannot have sudo"),
        (user("password: {secret: join}"), "never goes to a node"),
        (user("password: {secret: guets}"), "did you mean `guest`?"),
        (user("password: {secret: blob}"), "not generated as a password"),
        (user("password: hunter2"), "never stands in the inventory"),
        (user("group: staff"), "needs its `gid` in `groups`"),
        (user("ssh_keys: [hello]"), "not an SSH public key"),
        (user("shell: '/bin/a:b'"), "cannot hold"),
        (user("uid_from: 7"), "not both"),
        (role("users: {ann: {}}"), "needs `uid`"),
        (role("users: {ann: {uid: 0}}"), "a plain number from 1"),
        (role("users: {ann: {uid: '50{{ 1 }}1'}}"), "a plain number from 1"),
        (role("users: {root: {uid: 5}}"), "leaves root alone"),
        (role("users: {'a b': {uid: 5}}"), "not a local user or group name"),
        (role("users: {'g[1-2]': {uid: 5}}"), "use `uid_from`"),
        (role("users: {'g[1-2]': {uid_from: 5, home: /h}}"), "cannot share one home"),
        (role("users: {'g[1-9]': {uid_from: 65530}}"), "g5 would get the uid 65534"),
        (role("users: {'g[1-2]': {uid_from: 2147483647}}"), "which is reserved"),
        (role("users: {'g[1-5000]': {uid_from: 5}}"), "at most 1000"),
        (role("users: {'g[1-2]': {uid_from: 5}, g2: {uid: 6}}"), "listed twice"),
        (role("users: {'g[1-2]': {uid_from: 5}, ann: {uid: 6}}"), "cannot have the uid 6, which g2 has"),
        (role("groups: {staff: {gid: 5}}, users: {ann: {uid: 5}}"), "cannot have the gid 5, which staff has"),
        (user("") + &format!("admin: {{user: ann, ssh_keys: [{KEY}]}}"), "is the `admin` account"),
    ] {
        let found = errors(&body);
        assert!(found.len() == 1 && found[0].contains(cause), "{body}\n{found:#?}");
    }
}
