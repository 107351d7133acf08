//! Inventories as users write them, from text to specs or to errors.

use std::sync::Arc;

use muster_proto::{Spec, StepName};

use crate::{Inventory, KnownNodes, Resolver, Source, decode};

pub const HEAD: &str = "version: 1\ncluster: c\ncontroller: {addresses: [10.0.0.4]}\n";
pub const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b";

fn source(text: &str) -> Source {
    Source::new("f".into(), text.into(), Default::default())
}

pub fn valid(body: &str) -> Inventory {
    source(&format!("{HEAD}{body}")).check().unwrap_or_else(|problems| panic!("{problems}"))
}

/// Each as "LINE:COLUMN message", with lines counted within `body`.
pub fn errors(body: &str) -> Vec<String> {
    let problems = source(&format!("{HEAD}{body}")).check().expect_err(body).0;
    problems.iter().map(|found| format!("{}:{} {}", found.line - 3, found.column, found.message)).collect()
}

pub fn spec_knowing(inventory: &Inventory, name: &str, known_nodes: KnownNodes) -> Spec {
    Resolver::new(inventory.clone(), Arc::new(known_nodes)).resolve(inventory.node(name).unwrap()).unwrap().spec
}

pub fn spec(inventory: &Inventory, name: &str) -> Spec {
    spec_knowing(inventory, name, KnownNodes::default())
}

pub fn content(spec: &Spec, path: &str) -> String {
    spec.files[path].content.to_string()
}

#[test]
fn nodesets_take_addresses_and_prefixes() {
    let inventory = valid("nodes:\n  R[1-2]n[1,3]: {ip_from: 10.0.1.254}\n  no: {ip: ''}\n  007: {prefix: agent}\n");
    let row = |node: &super::Node| format!("{} {} {:?}", node.name, node.prefix, node.ip);
    assert_eq!(
        inventory.nodes.iter().map(row).collect::<Vec<_>>(),
        [
            "007 agent None",
            "no no None",
            "r1n1 r1n Some(10.0.1.254)",
            "r1n3 r1n Some(10.0.1.255)",
            "r2n1 r2n Some(10.0.2.0)",
            "r2n3 r2n Some(10.0.2.1)"
        ]
    );
}

#[test]
fn roles_merge_in_order_and_null_removes() {
    let inventory = valid(
        "vars: {who: top, kept: 1}
nodes:
  n1: {roles: [b, a], config: {vars: {who: own}, files: {/gone: null}}}
  n2: {roles: [a, b]}
roles:
  all: {dns: {servers: [10.0.0.1, 10.0.0.2], search: [x.org]}, files: {/gone: {content: x}, /f: {content: all, mode: '600'}}}
  a: {dns: {servers: [10.0.0.9]}, files: {/f/: {content: 'a {{ vars.who }} {{ vars.kept }}'}}}
  b: {vars: {who: b}, files: {/f: {content: 'b {{ vars.who }}'}}}
  tag:
",
    );
    let (n1, n2) = (spec(&inventory, "n1"), spec(&inventory, "n2"));
    assert_eq!((content(&n1, "/f"), content(&n2, "/f")), ("a own 1".into(), "b b".into()));
    assert_eq!(n1.files["/f"].mode.unwrap().to_string(), "0600");
    assert_eq!((n1.files.len(), n2.files.len()), (1, 2));
    assert_eq!(serde_json::to_string(&n1.dns).unwrap(), r#"{"servers":["10.0.0.9"],"search":["x.org"]}"#);
}

#[test]
fn templates_see_the_node_the_cluster_and_named_members() {
    let inventory = valid(
        "vars: {raw: '{{ node.name }}'}
nodes: {n10: {roles: [w], ip: 10.0.0.10}, n9: {roles: [w], ip: 10.0.0.9}}
pools: {p: {names: 'p[1-2]', roles: [w], allow_from: [10.1.0.0/16]}}
roles:
  w:
    files:
      /a: {content: '{{ node.fqdn }} {{ node.prefix }} {{ cluster.name }} {{ vars.raw }}'}
      /b: {content: '{% for peer in roles.w %}{{ peer.name }}={{ peer.ip }} {% endfor %}'}
      /c: {content: '${#@} {{ as it is', template: false}
",
    );
    let spec = spec(&inventory, "n9");
    assert_eq!(content(&spec, "/a"), "n9.c.internal n c {{ node.name }}");
    assert_eq!(content(&spec, "/b"), "n9=10.0.0.9 n10=10.0.0.10 ");
    assert_eq!(content(&spec, "/c"), "${#@} {{ as it is");
}

#[test]
fn an_unknown_address_holds_only_the_item_that_reads_it() {
    let inventory = valid(
        "nodes: {db: {roles: [db]}, n1: {}}
roles: {db: , all: {files: {/db: {content: '{{ roles.db[0].ip }}'}, /other: {content: x}}}}",
    );
    let early = spec(&inventory, "n1");
    assert_eq!(early.files.keys().map(|path| path.as_str()).collect::<Vec<_>>(), ["/other"]);
    assert_eq!((early.held[0].step, &*early.held[0].item, early.held[0].node.as_str()), (StepName::Files, "/db", "db"));
    let addresses = [("db".parse().unwrap(), "10.0.0.7".parse().unwrap())].into();
    assert_eq!(
        content(&spec_knowing(&inventory, "n1", KnownNodes { addresses, ..KnownNodes::default() }), "/db"),
        "10.0.0.7"
    );
}

#[test]
fn exports_admit_members_and_pools_but_not_the_revoked() {
    let inventory = valid(
        "nodes: {nfs: {config: {exports: {/srv: {to: ['@w']}}}}, 'n[1-2]': {roles: [w], ip_from: 10.0.0.11}}
pools: {p: {names: 'p[1-2]', roles: [w], allow_from: [10.1.0.0/16]}}
roles: {w: }",
    );
    let known_nodes = KnownNodes { revoked: ["n2".parse().unwrap()].into(), ..KnownNodes::default() };
    let export = &spec_knowing(&inventory, "nfs", known_nodes).exports["/srv"];
    assert_eq!(crate::words::list(&*export.to), "10.0.0.11/32, 10.1.0.0/16");
    assert!(export.root_squash);
}

#[test]
fn all_errors_come_at_once_with_place_and_spelling() {
    let found = errors(
        "nodes:
  n1: {roles: [wroker], ip: 10.0.0.5}
  n[1-2]: {rolse: []}
  n3: {roles: [worker], ip: 10.0.0.5}
vars: {support: x}
secrets: {munge_key: {generate: bytes}}
roles:
  worker:
    files:
      /a: {content: '{{ vars.suport }}'}
      /b: {secret: munge-key}
      /c: {content: x, mode: 256}
      /c: {content: y}
",
    );
    let expected = [
        ("2:16 ", "unknown role `wroker`; did you mean `worker`?"),
        ("3:3 ", "duplicate name: n1 is already on line 5"),
        ("3:12 ", "unknown key `rolse` in a node; did you mean `roles`?"),
        ("4:29 ", "duplicate address"),
        ("10:", "`vars.suport` is undefined; did you mean `support`?"),
        ("11:20 ", "unknown secret `munge-key`; did you mean `munge_key`?"),
        ("12:30 ", "may be octal or decimal"),
        ("13:7 ", "already set on line 15"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, (place, message)) in found.iter().zip(expected) {
        assert!(found.starts_with(place) && found.contains(message), "{found}");
    }
}

#[test]
fn each_bad_value_names_its_cause() {
    let role = |body: &str| format!("nodes: {{n1: {{}}}}\nsecrets: {{s: {{}}}}\nroles: {{all: {body}}}\n");
    let file = |content: &str| role(&format!("{{files: {{/f: {{content: '{content}'}}}}}}"));
    let directory = "directory: {type: active-directory, domain: d.org, servers: [dc.d.org], id_mapping: true, \
                     account: {user: u, secret: s}}\n";
    for (body, cause) in [
        (file(r#"{{ secret("s") | upper }}"#), "opaque"),
        (file(r#"{% if secret("s") %}x{% endif %}"#), "opaque"),
        (file(r#"{% filter upper %}{{ secret("s") }}{% endfilter %}"#), "opaque"),
        (file(r#"{{ secret("s") }}"#) + directory, "never goes to a node"),
        (file("{{ nodes.name }}"), "did you mean `node`?"),
        (file("{% for x in %}"), "syntax error"),
        (role(r#"{time: {servers: ['{{ secret("s") }}']}}"#), "only in a file's `content`"),
        (role("{drain: {undo: [resume]}}"), "`undo` needs `run`"),
        (role("{drain: {run: 'scontrol update'}}"), "no shell reads"),
        (role("{drain: {run: [a], timeout: 91d}}"), "at most 90d"),
        (role("{files: {etc/f: {content: x}}}"), "must start with `/`"),
        (role("{files: {/etc/hosts: {content: x}}}"), "the `hosts` step writes"),
        (role("{mounts: {/m: {type: nfs, source: 'n1:/srv'}}}"), "n1 does not export /srv"),
        (role("{directory: {login_groups: [x]}}"), "no top-level `directory`"),
        (role("{enrol: {reuse: when-offline}}"), "`reuse` needs"),
        (role("{enrol: {expires: soon}}"), "a duration"),
        (role("{packages: {--purge: present}}"), "not a package name"),
        (role("{hook: {}}"), "did you mean `hooks`"),
        ("pools: {p: {names: 'p[1-2]'}}".into(), "needs `allow_from`"),
        ("networks: {lan: [10.0.0.1/8]}".into(), "did you mean `10.0.0.0/8`?"),
        ("secrets: {s: hunter2}".into(), "never stands in the inventory"),
        ("nodes:\n\tn1: {}".into(), "indented with a tab"),
        ("cloud:\u{a0}aws\ndomain: x".into(), "no-break space"),
        ("nodes: {a.example.org: {}}".into(), "top-level `domain`"),
        (role("{files: {/f: {content: a,zzz}}}"), "put a value that holds commas in quotes"),
        ("admin: {user: ops, ssh_keys: [~/.ssh/id.pub]}".into(), "give the key itself"),
        (role("{directory: {login_groups: ['%staff']}}") + directory, "bare name"),
        (
            role("{}") + &directory.replace("id_mapping", "sssd_options: {ldap_default_authtok: x}, id_mapping"),
            "use `bind`",
        ),
        ("directory: {type: ldap, base: dc=a, servers: ['l.org:389']}".into(), "takes StartTLS"),
        ("nodes: {a_b: {}}".into(), "not a valid name"),
        ("nodes: {'n[1-2]': {ip: 10.0.0.9}}".into(), "cannot share one address"),
    ] {
        let found = errors(&body);
        assert!(found.len() == 1 && found[0].contains(cause), "{body}\n{found:#?}");
    }
}

#[test]
fn user_data_over_the_clouds_limit_fails_with_size_limit_and_largest_part() {
    let body = |cloud: &str| {
        let keys: String = (0..150).map(|number| format!("    - {KEY} person{number}\n")).collect();
        format!("cloud: {cloud}\nnodes: {{n1: {{}}}}\nadmin:\n  user: ops\n  ssh_keys:\n{keys}")
    };
    let [found] = &errors(&body("aws"))[..] else { panic!("one error") };
    assert!(found.starts_with("1:8 the user data of n1 is 1"), "{found}");
    assert!(found.contains("aws allows 16384; its largest part is `admin.ssh_keys`"), "{found}");
    valid(&body("hetzner"));
}

#[test]
fn a_pools_ssh_port_counts_towards_the_clouds_limit() {
    let fits = |config: &str, padding: usize| {
        let body = format!(
            "cloud: aws\nnodes: {{n1: {{}}}}\nadmin: {{user: ops, ssh_keys: ['{KEY} {}']}}\n\
             pools: {{p: {{names: 'p[1-2]', allow_from: [10.1.0.0/16], config: {config}}}}}\n",
            "x".repeat(padding)
        );
        source(&format!("{HEAD}{body}")).check().is_ok()
    };
    let paddings: Vec<usize> = (1..16_384).step_by(50).collect();
    let most = paddings[paddings.partition_point(|padding| fits("{}", *padding)) - 1];
    assert!(fits("{ssh: {port: 2222}}", 1) && !fits("{ssh: {port: 2222}}", most));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_spec() {
    let clean = format!(
        "{HEAD}nodes:\n  n1: {{}}\nroles:\n  all:\n    ssh: {{password_login: true}}\n    files:\n      /f:\n        \
         mode: \"0640\"\n        content: |\n          é\n          two\n"
    );
    let read = |bytes: &[u8]| spec(&source(&decode("f", bytes).unwrap()).check().unwrap(), "n1");
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = r#"{"version": 1, "cluster": "c", "controller": {"addresses": ["10.0.0.4"]}, "nodes": {"n1": {}},
	"roles": {"all": {"ssh": {"password_login": true}, "files": {"/f": {"mode": "640", "content": "\u00e9\ntwo\n"}}}}}"#;
    let forms = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("---\n{clean}...\n"),
        clean.replace("true", "yes"),
        clean.replace("\"0640\"", "0640"),
        clean.replace("\"0640\"", "0o640"),
        clean.replace("n1: {}", "N1: &empty {}").replace("{password_login", "{<<: *empty, password_login"),
        json.into(),
    ];
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(read(&form), read(clean.as_bytes()), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn a_source_that_was_not_sent_is_not_read_from_the_controllers_disk() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let text = format!(
        "version: 1\ncluster: c\ncontroller: {{addresses: [10.0.0.4]}}\nnodes: {{n1: {{config: {{files: {{/f: {{source: '{path}'}}}}}}}}}}"
    );
    let problems = super::Source::new("f".into(), text, Default::default()).check().err().unwrap();
    assert!(problems.to_string().contains("was not sent"), "{problems}");
}
