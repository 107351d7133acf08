//! The keys that set up the rest of a node.

use muster_proto::{Spec, spec::Part};

use crate::{
    Resolver, Source,
    tests::{errors, spec, valid},
};

fn role(keys: &str) -> String {
    format!("nodes: {{n1: {{ip: 10.0.0.4}}}}\nsecrets: {{key: {{generate: bytes}}}}\nroles: {{all: {keys}}}\n")
}

#[test]
fn each_bad_value_has_one_error_on_its_line() {
    for (keys, message) in [
        ("{ssh: {port: 0}}", "from 1 to 65535"),
        ("{ssh: {port: 7443}}", "the controller listens on port 7443"),
        ("{ssh: {trust_hosts: [10.0.0.0/8]}}", "only nodes can prove who they are"),
        ("{packages: {vim: latest}}", "pin a version"),
        ("{packages: {vim: '1.0 --force'}}", "not a package's state"),
        ("{packages: {sudo: absent}}", "lock you out"),
        ("{upgrade: {packages: firstboot}}", "did you mean `first-boot`"),
        ("{repositories: {a: {type: dnf, url: 'https://r.test/a'}}}", "exactly one of `key`"),
        ("{repositories: {a: {type: dnf, url: 'https://r.test/a', key: 'https://r.test/key'}}}", "gpg --export"),
        ("{repositories: {a: {type: dnf, url: 'https://me:pw@r.test', unsigned: true}}}", "a password never"),
        ("{repositories: {a: {type: apt, url: 'https://r.test', unsigned: true}}}", "needs `suite`"),
        ("{files: {/a: {content: x, link: /b}}}", "`content` or `link`, not both"),
        ("{files: {/a: {link: /b, mode: '0644'}}}", "a link has no owner or mode"),
        ("{files: {/a: {link: /b}, /a/c: {content: x}}}", "needs /a to be a directory"),
        ("{files: {/a: {base64: '!!'}}}", "not base64"),
        ("{files: {/a: {source: gone.txt}}}", "gone.txt"),
        ("{kernel: {sysctl: {swappiness: 1}}}", "as in `vm.swappiness`"),
        ("{kernel: {sysctls: {}}}", "did you mean `sysctl`"),
        ("{kernel: {limits: {memlock: unlimited}}}", "limits are listed under"),
        ("{kernel: {limits: {'*': {nofile: {soft: unlimited, hard: 9}}}}}", "`soft` is above `hard`"),
        ("{firewall: {web: {ports: [80], from: [anywhere]}}}", "would lock you out"),
        ("{ssh: {port: 2222}, firewall: {ssh: {ports: [22], from: [anywhere]}}}", "ports: [2222]"),
        ("{firewall: {ssh: {ports: [22], protocol: udp, from: [anywhere]}}}", "would lock you out"),
        ("{firewall: {ssh: {ports: [ssh], from: [anywhere]}}}", "is not a port"),
        ("{firewall: {ssh: {ports: [22], from: ['@al']}}}", "did you mean `all`"),
        ("{services: {worker@.service: running}}", "name an instance"),
        ("{packages: {'sudo:amd64': absent}}", "lock you out"),
        ("{services: {sshd: stopped}}", "locked out"),
        ("{services: {a: {}, a.service: {}}}", "already set"),
        ("{files: {/etc/a.conf: {content: x}}, services: {a: {restart_on: /etc/a.cnf}}}", "did you mean `/etc/a.conf`"),
        ("{services: {a: {after: services.b}}}", "`services` has no `b`"),
        ("{services: {a: {after: hooks}}, hooks: {b: {run: [x], after: services}}}", "wait for each other"),
        ("{services: {a: {after: ready}}, checks: {b: {run: [x], after: services.a}}}", "add `ready`"),
        ("{hooks: {a: {run: 'echo hi'}}}", "no shell reads `run`"),
        ("{hooks: {a: {run: [./setup]}}}", "absolute path"),
        ("{hooks: {a: {run: [x, \"{{ secret('key') }}\"]}}}", "a secret can stand only"),
        ("{hooks: {a: {run: [x], env: {K: \"{{ secret('key') }}\"}}}}", "random bytes"),
        ("{checks: {a: {run: [x], every: 1ms}}}", "at most once a second"),
        ("{expect: {memory: 50%}}", "a size such as"),
    ] {
        let found = errors(&role(keys));
        assert!(matches!(&found[..], [one] if one.starts_with("3:") && one.contains(message)), "{keys}: {found:?}");
    }
}

#[test]
fn roles_stand_for_addresses_and_pools_for_networks() {
    let inventory = valid(
        "nodes: {'a[1-4]': {roles: [a], ip_from: 10.0.1.0}, b1: {roles: [b], ip: 10.0.0.4}, late: {roles: [a]}}
pools: {p: {names: 'p[1-2]', roles: [a], allow_from: [10.8.0.0/24]}}
roles: {a: , b: {ssh: {trust_hosts: '@a'}, firewall: {ssh: {ports: [22, 20-23], from: ['@a', 10.8.0.9]}}}}",
    );
    let server = serde_json::to_value(spec(&inventory, "b1")).unwrap();
    let from = ["10.0.1.0/30", "10.8.0.0/24"];
    assert_eq!(server["firewall"]["ssh"], serde_json::json!({"ports": ["20-23"], "protocol": "tcp", "from": from}));
    assert_eq!(server["ssh"]["trust_hosts"], serde_json::json!({"nodes": "a[1-4],late,p[1-2]", "from": from}));
    assert_eq!(server["controller_ports"], serde_json::json!([7443]));
    assert_eq!(["a1", "p1", "b1"].map(|name| spec(&inventory, name).ssh.is_trusted), [true, true, false]);
}

#[test]
fn metadata_users_reach_the_spec_only_when_there_are_some() {
    let guard = |keys| serde_json::to_value(spec(&valid(&role(keys)), "n1").metadata_guard).unwrap();
    assert_eq!(
        guard("{enrol: {metadata_users: [ssm-user, cwagent]}}")["users"],
        serde_json::json!(["ssm-user", "cwagent"])
    );
    assert_eq!(guard("{}").get("users"), None);
}

#[test]
fn the_jump_host_is_named_or_the_first_public_bastion() {
    let nodes = "roles: {bastion: }\nnodes: {b1: {roles: bastion}, b2: {roles: bastion, public_ip: 203.0.113.1}}\n";
    let admin = |jump: &str| format!("{nodes}admin: {{user: ops, ssh_keys: ['{}'], jump: {jump}}}", super::tests::KEY);
    assert_eq!([nodes, &admin("b1")].map(|body| valid(body).jump.clone().unwrap().to_string()), ["b2", "b1"]);
    assert!(errors(&admin("b3"))[0].contains("`b3` is not one of `nodes`"));
}

fn with_source(keys: &str, bytes: &[u8]) -> Result<Spec, String> {
    let text = format!("version: 1\ncluster: c\ncontroller: {{addresses: [10.0.0.4]}}\n{}", role(keys));
    let source = Source::new("f".into(), text, [("n1.txt".into(), bytes.into())].into());
    let stored: Source = serde_json::from_str(&serde_json::to_string(&source).unwrap()).unwrap();
    stored.check().map(|inventory| spec(&inventory, "n1")).map_err(|problems| problems.to_string())
}

#[test]
fn a_text_source_is_a_template_and_any_other_is_taken_as_it_is() {
    let content = |more: &str, bytes: &[u8]| {
        let spec = with_source(&format!("{{files: {{/a: {{source: '{{{{ node.name }}}}.txt', {more}}}}}}}"), bytes)?;
        Ok::<_, String>(spec.files["/a"].content.fill(&Default::default()).unwrap())
    };
    let saved = b"\xef\xbb\xbfhi {{ node.name }}\r\n";
    assert_eq!(content("", saved).unwrap(), b"hi n1\n");
    assert_eq!(content("template: false", saved).unwrap(), saved);
    for binary in [&b"\0{{\r\n"[..], b"\x89PNG\r\n{{"] {
        assert_eq!(content("", binary).unwrap(), binary);
    }
    assert!(content("", b"one\n {{ ndoe }}").unwrap_err().contains("n1.txt:2:5: "));

    let with_secret = with_source("{files: {/a: {source: n1.txt}}}", b"{{ secret('key') }}").unwrap();
    assert!(matches!(with_secret.files["/a"].content.0[..], [Part::Secret(_)]));
    assert!(with_source("{files: {/a: {source: n1.txt}}}", &vec![0; 33 << 20]).unwrap_err().contains("32 MiB in all"));
}

/// Each node has a `config` of its own, as an import of Ansible's host variables gives it.
const OWN_VARS: &str = "
vars: {site: {port: 1, rack: none}, hosts: [a]}
nodes:
  a1: {roles: [r], ip: 10.0.0.1, config: {vars: {site: {rack: x}, key: k1}}}
  a2: {roles: [r], ip: 10.0.0.2, config: {vars: {site: {rack: y}, key: k2, hosts: [b]}}}
  b1: {roles: [r, gpu], ip: 10.0.0.3, config: {vars: {site: {rack: x}}}}
roles:
  gpu: {}
  r:
";

#[test]
fn nodes_share_a_rendering_exactly_if_it_has_read_the_same_of_them() {
    for (template, wanted) in [
        ("{% for node in roles.r %}{{ node.name }} {% endfor %}{{ vars.site.port }}", ["a1 a2 b1 1"; 3]),
        ("{{ vars.site.port }}", ["1"; 3]),
        ("{{ vars.site.rack }}", ["x", "y", "x"]),
        ("{{ vars.hosts[0] }}", ["a", "b", "a"]),
        ("{{ vars.key | default('-') }}", ["k1", "k2", "-"]),
        ("{{ 'key' in vars }}", ["true", "true", "false"]),
        ("{{ vars | length }}", ["3", "3", "2"]),
        ("{{ 'gpu' in node.roles }} {{ node.prefix }}", ["false a", "false a", "true b"]),
        ("{% if vars.site.rack == 'y' %}{{ node.name }}{% else %}-{% endif %}", ["-", "a2", "-"]),
        ("{% if vars.site.rack == 'x' %}{{ node.ip }}{% else %}-{% endif %}", ["10.0.0.1", "-", "10.0.0.3"]),
        ("{% for n in roles.r if n != node %}{{ n.name }}{% endfor %}", ["a2b1", "a1b1", "a1a2"]),
    ] {
        let keys = format!(
            "    files: {{/f: {{content: \"{template}\"}}}}\n    users: {{u: {{uid: 5000, shell: \"/{template}.\"}}}}"
        );
        let resolver = Resolver::new(valid(&format!("{OWN_VARS}{keys}")), Default::default());
        let specs = resolver.inventory.nodes.iter().map(|node| resolver.resolve(node).unwrap().spec);
        let specs: Vec<_> = specs.collect();
        for (spec, wanted) in specs.iter().zip(wanted) {
            assert_eq!(spec.files["/f"].content.to_string(), wanted, "{template}");
            assert_eq!(spec.users["u"].shell.as_str(), format!("/{wanted}."), "{template}");
        }
        let place = |spec: &muster_proto::Spec| match &spec.files["/f"].content.0[..] {
            [Part::Text(text)] => text.as_ptr(),
            _ => panic!(),
        };
        assert_eq!(place(&specs[0]) == place(&specs[2]), wanted[0] == wanted[2], "{template}");
        if template == "{{ vars.site.port }}" {
            assert!(std::ptr::eq(&*specs[0].users, &*specs[1].users));
        }
    }
}
