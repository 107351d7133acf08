//! `directory: {type: hosted}`, from text to specs or to errors.

use crate::tests::{KEY, errors, spec, valid};

fn inventory(keys: &str, role: &str) -> String {
    format!(
        "directory: {{type: hosted, domain: ad.d.org, {keys}}}\n\
         nodes: {{'dc[1-4]': {{}}, directory-server-01: {{}}, n1: {{ip: 10.0.0.9, config: {{{role}}}}}}}\n\
         pools: {{p: {{names: 'w[1-2]', allow_from: [10.1.0.0/24]}}}}\n"
    )
}

#[test]
fn a_member_knows_the_servers_and_no_account() {
    let keys = "servers: [dc2, directory-server-01], groups: {class: {}}, users: {ann: {groups: [class]}}";
    let read = valid(&inventory(keys, "directory: {login_groups: [class]}"));
    let member = spec(&read, "n1");
    let servers = &member.hosted_directory().unwrap().servers;
    assert_eq!(servers[0].dns_name.as_str(), "dc2.ad.d.org");
    assert_eq!(servers[1].dns_name.as_str().find('.'), Some(15));
    assert_eq!(member.time.as_ref().unwrap().servers[0].to_string(), "dc2.ad.d.org");
    assert!(member.samba.is_none() && member.secrets().is_empty());
    assert!(!serde_json::to_string(&member).unwrap().contains("ann"));

    let server = spec(&read, "dc2");
    assert!(server.directory.is_none() && server.time.is_none() && server.packages.contains_key("libpam-winbind"));
    assert_eq!(*server.samba.unwrap().clients, ["10.0.0.9/32", "10.1.0.0/24"].map(|it| it.parse().unwrap()));
    assert!(spec(&read, "dc1").hosted_directory().is_none());

    let own_time = valid(&inventory(keys, "directory: {login_groups: [everyone]}, time: {servers: [ntp.d.org]}"));
    assert_eq!(spec(&own_time, "n1").time.unwrap().servers[0].to_string(), "ntp.d.org");
}

#[test]
fn a_bare_name_is_a_user_and_null_takes_one_out_of_a_range() {
    let text = "nodes: {dc1: {}}\ndirectory:\n  type: hosted\n  domain: d.org\n  servers: dc1\n  groups:\n    class:\n  \
                users:\n    s[1-3]: {uid_from: 7001}\n    s2: null\n    ann:\n";
    let read = valid(text);
    let (_, hosted) = read.hosted_directory().unwrap();
    let users: Vec<_> = hosted.users.iter().map(|(name, user)| (name.as_str(), user.uid)).collect();
    assert_eq!((users, hosted.groups.len()), (vec![("s1", Some(7001)), ("s3", Some(7003)), ("ann", None)], 1));
}

#[test]
fn each_bad_value_names_its_cause() {
    let servers = |servers: &str| inventory(&format!("servers: {servers}"), "");
    let with = |keys: &str, role: &str| inventory(&format!("servers: [dc1], {keys}"), role);
    let users = |users: &str| with(&format!("groups: {{class: {{gid: 5000}}}}, users: {{{users}}}"), "");
    for (body, cause) in [
        (inventory("users: {}", ""), "needs `servers`"),
        (servers("[]"), "at least one"),
        (servers("[dc11]"), "`dc11` is not in `nodes`; did you mean `dc1`?"),
        (servers("[dc1.ad.d.org]"), "is not in `nodes`"),
        (servers("[w1]"), "a name of a pool"),
        (servers("[dc1, DC1]"), "listed twice"),
        (servers("['dc[1-4]']"), "at most 3 servers"),
        (servers("[dc1]").replace("ad.d.org", "ad"), "full DNS name"),
        (with("ou: 'DC=d'", ""), "goes only with `type: active-directory`"),
        (with("id_mapping: true", ""), "only Active Directory maps ids"),
        (users("Ann: {}"), "lower case"),
        (users("'a b': {}"), "cannot be a name in the directory"),
        (users("'1234': {}"), "at least one letter"),
        (users("ann.: {}"), "no `.` at the end"),
        (users("guest: {}"), "for its own use"),
        (users("root: {}"), "on each node"),
        (with("groups: {sudo: {}}", ""), "on each node"),
        (with("groups: {staff: {}}", ""), "on each node"),
        (users("'student[01-30]': {}, student9: null"), "no set has `student9`"),
        (users("class: {}"), "is also a group"),
        (users("'s[1-2]': {}, s2: {}"), "listed twice"),
        (users("'s[1-20001]': {}"), "at most 20000"),
        (users("ann: {groups: [clas]}"), "did you mean `class`?"),
        (users("ann: {group: other}"), "not in the directory's `groups`"),
        (users("ann: {uid: 999}"), "from 1000"),
        (users("ann: {uid: 65534}"), "is reserved"),
        (users("'s[1-9]': {uid_from: 65530}"), "s5 would get the uid 65534"),
        (users("'s[1-2]': {uid: 7000}"), "use `uid_from`"),
        (users("'s[1-2]': {uid_from: 7000}, ann: {uid: 7001}"), "cannot have the uid 7001, which s2 has"),
        (users("ann: {uid: 5000}"), "cannot have the gid 5000, which class has"),
        (users("ann: {expires: 30.06.2027}"), "is not a date"),
        (users("ann: {shell: bash}"), "full path"),
        (users("ann: {ssh_keys: [hello]}"), "not an SSH public key"),
        (users("ann: {password: hunter2}"), "unknown key `password`"),
        (with("users: {ann: {}}", "users: {ann: {uid: 5001}}"), "ann is also in the directory"),
        (with("users: {ann: {uid: 5001}}", "users: {bo: {uid: 5001}}"), "cannot have the uid 5001, which ann has"),
        (with("groups: {class: {}}", "directory: {login_groups: [clas]}"), "did you mean `class`?"),
        (users("ann: {}") + &format!("admin: {{user: ann, ssh_keys: [{KEY}]}}"), "is the `admin` account"),
    ] {
        let found = errors(&body);
        assert!(found.len() == 1 && found[0].contains(cause), "{body}\n{found:#?}");
    }
}
