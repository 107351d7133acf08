//! Inventories in several files, roles that use others, branches for each family, and values that templates give.

use std::fs;

use muster_proto::{Family, Spec};

use crate::{
    Inventory, KnownNodes, Problems, Resolver, Source,
    tests::{HEAD, content, errors, spec, spec_knowing, valid},
    user_data::{Credentials, render},
};

/// `main` is the body of `muster.yaml`. Errors come as "FILE:LINE message".
fn load(main: &str, files: &[(&str, &str)]) -> Result<Inventory, Vec<String>> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let loaded = Source::load_text("muster.yaml".into(), format!("{main}\n{HEAD}"), directory.path());
    let (source, from_disk) = loaded.map_err(|error| {
        let problems = error.downcast::<Problems>().unwrap().0;
        problems.iter().map(|it| format!("{}:{} {}", it.file, it.line, it.message)).collect::<Vec<_>>()
    })?;
    drop(directory);
    // The controller has only what was sent.
    let from_sent = source.check().unwrap_or_else(|problems| panic!("{problems}"));
    for node in &from_disk.nodes {
        assert_eq!(spec(&from_disk, node.name.as_str()), spec(&from_sent, node.name.as_str()));
    }
    Ok(from_sent)
}

pub fn site(main: &str, files: &[(&str, &str)]) -> Inventory {
    load(main, files).unwrap_or_else(|errors| panic!("{errors:#?}"))
}

pub fn only_error(main: &str, files: &[(&str, &str)]) -> String {
    let errors = load(main, files).err().unwrap_or_else(|| panic!("{main} is accepted"));
    assert_eq!(errors.len(), 1, "{errors:#?}");
    errors.concat()
}

fn paths(spec: &Spec) -> Vec<&str> {
    spec.files.keys().map(|path| path.as_str()).collect()
}

fn on(family: Family, inventory: &Inventory) -> Spec {
    let families = [("n1".parse().unwrap(), family)].into();
    spec_knowing(inventory, "n1", KnownNodes { families, ..KnownNodes::default() })
}

#[test]
fn a_file_overrides_what_it_includes_and_paths_are_relative_to_their_own_file() {
    let inventory = site(
        "include: [common/*.yaml]\nvars: {who: main}\nnodes: {n1: {roles: [a]}, gone: null}",
        &[
            ("common/a.yaml", "include: ../deep/b.yaml\nroles: {a: {files: {/a: {source: motd}}}}\nnodes: {gone: {}}"),
            ("common/c.yaml", "\u{feff}include: [../deep/b.yaml]\r\nvars: {who: c, kept: 1}\r\n"),
            ("common/empty.yaml", "# nothing yet\n"),
            ("common/.hidden.yaml", "nonsense: 1"),
            ("common/motd", "{{ vars.who }} {{ vars.kept }}"),
            ("deep/b.yaml", "roles: {a: {files: {/b: {source: motd}, /a/: {mode: '0600'}}}}"),
            ("deep/motd", "deep"),
        ],
    );
    let spec = spec(&inventory, "n1");
    assert_eq!([content(&spec, "/a"), content(&spec, "/b")], ["main 1", "deep"]);
    assert_eq!((spec.files["/a"].mode.unwrap().bits(), inventory.nodes.len()), (0o600, 1));

    let resolver = Resolver::new(inventory.clone(), Default::default());
    let origins = resolver.origins(inventory.node("n1").unwrap());
    let origin = origins.iter().find(|origin| origin.path == ["files", "/b", "source"]).unwrap();
    assert_eq!((&*origin.file, origin.line), ("deep/b.yaml", 1));
}

#[test]
fn each_mistake_among_files_names_the_real_file_and_line() {
    let (both, one) = ("include: [a.yaml, b.yaml]", "include: [a.yaml]");
    let source = "roles: {r: {files: {/f: {source: f}}}}";
    let absent = "roles: {r: {files: {/f: {absent: true}}}}";
    for (main, files, start, cause) in [
        (both, &[("a.yaml", "vars: {x: 1}"), ("b.yaml", "\nvars: {x: 2}")][..], "b.yaml:2", "on line 1 of a.yaml"),
        (both, &[("a.yaml", "nodes: {'n[1-2]': {}}"), ("b.yaml", "nodes: {n2: {}}")], "b.yaml:1", "of a.yaml"),
        (
            "include: [a.yaml, d/b.yaml]",
            &[("a.yaml", source), ("d/b.yaml", source), ("f", ""), ("d/f", "")],
            "d/b.yaml:1",
            "names another file",
        ),
        (one, &[("a.yaml", "include: [b.yaml]"), ("b.yaml", "include: ./a.yaml")], "b.yaml:1", "in a circle"),
        (one, &[], "muster.yaml:1", "a.yaml: No such file"),
        ("include: ['d/*.yaml']", &[("d/a.yml", "")], "muster.yaml:1", "matches no file"),
        (one, &[("a.yaml", "- 1")], "a.yaml:1", "must be a map"),
        (one, &[("a.yaml", "roles:\n  r:\n    pakages: {}")], "a.yaml:3", "did you mean `packages`?"),
        (one, &[("a.yaml", "nodes:\n  n1: {config: {files: {/f: {content: '{{ x }}'}}}}")], "a.yaml:2", "undefined"),
        ("roles:\n  a: {use: b}\n  b: {use: [a]}", &[], "muster.yaml:3", "a uses b uses a"),
        ("roles: {a: {use: [bsae]}, base: }", &[], "muster.yaml:1", "did you mean `base`?"),
        ("roles: {a: {os: {ubuntu: {}}}}", &[], "muster.yaml:1", "unknown key `ubuntu`"),
        ("roles: {a: {os: {rhel: {use: [b]}}}, b: }", &[], "muster.yaml:1", "same on both families"),
        ("roles: {a: {os: {rhel: {enrol: {reuse: never}}}}}", &[], "muster.yaml:1", "same on both families"),
        (both, &[("a.yaml", source), ("b.yaml", absent), ("f", "")], "b.yaml:1", "on line 1 of a.yaml"),
        ("roles: {r: {files: {/d: {source: d}}}}", &[("d/a", ""), ("d/a.j2", "")], "muster.yaml:1", "d/a.j2"),
        ("nodes: {n1: {config: {files: {/d: {source: d, absent: true}}}}}", &[("d/a", "")], "muster.yaml:1", "`null`"),
        ("secrets: {s: {env: A, generate: bytes}}", &[], "muster.yaml:1", "not both"),
        ("cloud_config: c.yaml", &[("c.yaml", "#cloud-config\nhostname: x")], "c.yaml:2", "sets `hostname`"),
        ("cloud_config: c.sh", &[("c.sh", "#!/bin/sh\n")], "muster.yaml:1", "only plain `#cloud-config`"),
    ] {
        let found = only_error(main, files);
        assert!(found.starts_with(start) && found.contains(cause), "{main}\n{found}");
    }
}

#[test]
fn files_may_agree_and_one_that_includes_both_settles_a_conflict() {
    let files = [("a.yaml", "vars: {x: 1, same: [a]}"), ("b.yaml", "vars: {x: 2, same: [a]}")];
    let main =
        "include: [a.yaml, b.yaml]\nvars: {x: 3}\nnodes: {n1: {config: {files: {/f: {content: 'x{{ vars.x }}'}}}}}";
    assert_eq!(content(&spec(&site(main, &files), "n1"), "/f"), "x3");
}

#[test]
fn the_limit_on_size_counts_all_files_together() {
    let padding = format!("#{}\n", " ".repeat(33 << 20));
    let files = [("a.yaml", padding.as_bytes().to_vec()), ("b.yaml", padding.into())];
    let files = files.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).collect();
    let problems = Source::new("f".into(), format!("{HEAD}include: [a.yaml, b.yaml]"), files).check().unwrap_err();
    assert!(problems.to_string().contains("larger than 64 MiB in all"), "{problems}");
}

#[test]
fn a_used_role_lies_beneath_once_and_the_node_has_it() {
    let inventory = valid(
        "nodes: {n1: {roles: [gpu, login]}}
roles:
  base: {vars: {who: base}, files: {/f: {content: '{{ vars.who }} {{ node.roles }} {{ roles.base | nodeset }}'}}}
  compute: {use: [base], vars: {who: compute}}
  gpu: {use: compute}
  login: {use: [base]}",
    );
    assert_eq!(content(&spec(&inventory, "n1"), "/f"), "compute ['base', 'compute', 'gpu', 'login'] n1");
}

#[test]
fn a_family_gets_the_branches_of_its_own_roles_only() {
    let inventory = valid(
        "nodes: {n1: {roles: [a, b]}, n2: {roles: [other]}}
secrets: {s: {}}
roles:
  a:
    vars: {tool: plain}
    files: {/both: {content: '{{ vars.tool }}'}, /later: {content: a}}
    os:
      debian: {vars: {tool: apt}, files: {/later: {content: branch}}}
      rhel: {files: {/rhel: {content: '{{ nodes.n1.vars.tool }}'}}}
  b: {files: {/later: {content: b}}}
  other: {os: {rhel: {files: {/secret: {secret: s}}}}}",
    );
    let (debian, red_hat) = (on(Family::Debian, &inventory), on(Family::RedHat, &inventory));
    assert_eq!((paths(&debian), paths(&red_hat)), (vec!["/both", "/later"], vec!["/both", "/later", "/rhel"]));
    assert_eq!(
        [content(&debian, "/both"), content(&debian, "/later"), content(&red_hat, "/both")],
        ["apt", "b", "plain"]
    );

    let found = errors("nodes: {n1: {}}\nroles: {all: {os: {rhel: {files: {/f: {content: '{{ vars.x }}'}}}}}}");
    assert!(found.len() == 1 && found[0].contains("`vars.x` is undefined"), "{found:?}");
}

#[test]
fn a_single_template_gives_a_list_a_map_or_a_number_and_that_is_never_rendered() {
    let inventory = valid(
        "vars:
  resolvers: [10.0.0.1, 10.0.0.2]
  tools: {vim: present, nano: absent}
  files: {/raw: {content: '{{ 1 + 1 }}'}}
  port: 2200
nodes: {n1: {roles: [later]}}
roles:
  all:
    dns: {servers: '{{ vars.resolvers }}'}
    time: {servers: ['{{ vars.resolvers }}', ntp.example.org]}
    packages: '{{ vars.tools }}'
    files: '{{ vars.files }}'
    ssh: {port: '{{ vars.port + 22 }}'}
  later: {packages: {nano: null, rsync: present}, files: {/text: {content: '{{ vars.resolvers }}'}}}",
    );
    let spec = spec(&inventory, "n1");
    let json = serde_json::to_value(&spec).unwrap();
    assert_eq!(json["dns"]["servers"], serde_json::json!(["10.0.0.1", "10.0.0.2"]));
    assert_eq!(json["time"]["servers"], serde_json::json!(["10.0.0.1", "10.0.0.2", "ntp.example.org"]));
    assert_eq!(json["packages"].as_object().unwrap().keys().collect::<Vec<_>>(), ["rsync", "vim"]);
    assert_eq!(json["ssh"]["port"], 2222);
    assert_eq!([content(&spec, "/raw"), content(&spec, "/text")], ["{{ 1 + 1 }}", "['10.0.0.1', '10.0.0.2']"]);

    let found = errors("vars: {bad: [nonsense]}\nnodes: {n1: {}}\nroles: {all: {dns: {servers: '{{ vars.bad }}'}}}");
    assert!(found.len() == 1 && found[0].starts_with("3:") && found[0].contains("nonsense"), "{found:?}");
}

#[test]
fn a_template_that_should_give_a_map_is_an_error_also_beneath_another_role() {
    let later = "{packages: {a: present}, services: {s: {state: running}}}";
    let with =
        |role: &str| format!("vars: {{tools: [vim]}}\nnodes: {{n1: {{config: {later}}}}}\nroles: {{all: {{{role}}}}}");
    for (role, cause) in [
        ("packages: '{{ vars.tols }}'", "did you mean `tools`?"),
        ("packages: '{{ vars.tools }}'", "must be a map"),
        ("packages: '{% if true %}vim{% endif %}'", "must be a map"),
        ("packages: '{{\u{a0}vars.tools }}'", "no-break space"),
        ("services: {s: '{{ vars.nope }}'}", "undefined"),
    ] {
        let found = errors(&with(role));
        assert!(found.len() == 1 && found[0].starts_with("3:") && found[0].contains(cause), "{role}\n{found:#?}");
    }
    valid(&with("services: {s: \"{{ 'stopped' }}\"}"));
}

#[test]
fn a_directory_becomes_files_that_a_later_role_can_change_or_remove() {
    let inventory = site(
        "nodes: {n1: {config: {files: {/etc/d/private: {mode: '0600'}, /etc/d/unwanted: null}}}}
roles: {all: {files: {/etc/d: {source: d/}}}}",
        &[
            ("d/private", "p"),
            ("d/unwanted", "u"),
            ("d/sub/name.j2", "{{ node.name }}"),
            ("d/sub/name~", ""),
            ("d/.git/HEAD", ""),
        ],
    );
    let spec = spec(&inventory, "n1");
    assert_eq!(paths(&spec), ["/etc/d", "/etc/d/private", "/etc/d/sub", "/etc/d/sub/name"]);
    assert!(spec.files["/etc/d/sub"].directory);
    assert_eq!(
        (content(&spec, "/etc/d/sub/name"), spec.files["/etc/d/private"].mode.unwrap().bits()),
        ("n1".into(), 0o600)
    );
}

#[test]
fn the_later_of_absent_and_a_content_wins() {
    let (absent, given) = ("{files: {/f: {absent: true}}}", "{files: {/f: {content: x}}}");
    for (under, over) in [(absent, given), (given, absent)] {
        let by_roles = valid(&format!("nodes: {{n1: {{config: {over}}}}}\nroles: {{all: {under}}}"));
        let main = format!("include: [a.yaml]\nnodes: {{n1: {{}}}}\nroles: {{all: {over}}}");
        for inventory in [by_roles, site(&main, &[("a.yaml", &format!("roles: {{all: {under}}}"))])] {
            assert_eq!(spec(&inventory, "n1").files["/f"].absent, over == absent);
        }
    }
}

#[test]
fn a_secrets_file_is_refused_as_a_source_under_any_name() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("d")).unwrap();
    fs::write(directory.path().join("key"), "hunter2").unwrap();
    std::os::unix::fs::symlink("../key", directory.path().join("d/link")).unwrap();
    for source in ["key", "d", "d/link"] {
        let files = format!("{{files: {{/f: {{source: {source}}}}}}}");
        let text = format!("{HEAD}secrets: {{s: {{file: ./key}}}}\nnodes: {{n1: {{config: {files}}}}}");
        let error = Source::load_text("f".into(), text, directory.path()).unwrap_err().to_string();
        assert!(error.contains("holds the secret `s`") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn each_bad_file_or_proxy_names_its_cause() {
    let sum = "0".repeat(64);
    for (role, cause) in [
        ("files: {/f: {url: 'https://a.org/f'}}".to_owned(), "`sha256`"),
        ("files: {/f: {url: 'https://a.org/f', sha256: abc}}".into(), "64"),
        (format!("files: {{/f: {{url: 'https://a.org/f', sha256: '{sum}', strip: 1}}}}"), "needs `unpack: true`"),
        (format!("files: {{/etc/pam.d/sshd: {{url: 'https://a.org/f', sha256: '{sum}'}}}}"), "is tested before"),
        ("files: {/f: {content: x, unpack: true}}".into(), "only with `url`"),
        ("files: {/f: {block: x, content: y}}".into(), "not both"),
        ("files: {/f: {block: x, mode: '0600'}}".into(), "owner and mode"),
        (r#"files: {/f: {block: '{{ secret("s") }}'}}"#.into(), "cannot hold a secret"),
        ("files: {/etc/passwd: {absent: true}}".into(), "lock you out"),
        ("files: {/f: {absent: true}, /f/g: {content: x}}".into(), "to be a directory"),
        ("proxy: {url: 'http://me:hunter2@squid:3128'}".into(), "could read this password"),
    ] {
        let found = errors(&format!("nodes: {{n1: {{}}}}\nsecrets: {{s: {{}}}}\nroles: {{all: {{{role}}}}}"));
        assert!(found.len() == 1 && found[0].contains(cause) && !found[0].contains("hunter2"), "{role}\n{found:#?}");
    }
}

#[test]
fn the_sites_cloud_config_joins_musters_and_counts_towards_the_limit() {
    let main =
        "cloud: aws\ncloud_config: init.yaml\nnodes: {n1: {}}\nroles: {all: {proxy: {url: 'http://squid:3128'}}}";
    let inventory = site(main, &[("init.yaml", "#cloud-config\nbootcmd: [early]\nruncmd: [late]\ntimezone: UTC\n")]);
    let text = render(&inventory, &"n1".parse().unwrap(), &Credentials::stand_in(&inventory.cluster)).unwrap();
    let places = ["squid:3128", "- early", "runcmd:", "- late", "timezone: UTC"].map(|part| text.find(part).unwrap());
    assert!(places.is_sorted() && text.rfind("enable --now").unwrap() > places[3], "{text}");

    let found = only_error(main, &[("init.yaml", &format!("runcmd: [{}]", "x".repeat(12_000)))]);
    assert!(found.contains("aws allows 16384; its largest part is `cloud_config`"), "{found}");
}
