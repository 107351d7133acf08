//! What `check` refuses although it would give a spec, and what only looks like that.

use crate::{
    Source,
    edition::Edition,
    tests::{KEY, spec},
};

/// It has the shape of a key, and is none.
const PRIVATE_KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\n\
                           bm90IGEga2V5LCBub3QgYSBrZXksIG5vdCBhIGtleSwgbm90IGEga2V5LCBub3QgYSBr\n\
                           -----END OPENSSH PRIVATE KEY-----\n";

fn source(body: &str, local: &[u8]) -> Source {
    let text = format!("version: 1\ncluster: c\ncontroller: {{addresses: [10.0.0.4]}}\nsecrets: {{s: {{}}}}\n{body}\n");
    Source::new("f".into(), text, [("local".into(), local.into())].into())
}

fn node(config: &str) -> String {
    format!("nodes: {{n1: {{ip: 10.0.0.1, config: {config}}}, late: {{}}}}")
}

fn accepted(source: &Source) {
    source.check().unwrap_or_else(|problems| panic!("{problems}"));
}

/// With one error. A generation of the first edition that holds the same still gives every node a spec.
fn refused(source: &Source, cause: &str) {
    let found = source.check().expect_err(&source.text).0;
    assert!(found.len() == 1 && found[0].message.contains(cause), "{}\n{found:#?}", source.text);
    let stored = Source { edition: Edition::First, ..source.clone() };
    accepted(&stored);
    let inventory = stored.parse().unwrap();
    inventory.nodes.iter().for_each(|node| drop(spec(&inventory, node.name.as_str())));
}

/// An empty cause stands for a valid inventory.
fn judge(body: &str, cause: &str) {
    if cause.is_empty() { accepted(&source(body, b"")) } else { refused(&source(body, b""), cause) }
}

fn rendered(source: &Source) -> Vec<u8> {
    spec(&source.check().unwrap_or_else(|found| panic!("{found}")), "n1").files["/f"]
        .content
        .fill(&Default::default())
        .unwrap()
}

#[test]
fn null_is_never_printed_and_can_be_tested_for() {
    let with = |template: &str| {
        let vars = "vars: {d: , e: '', list: [a, null], map: {k: ~}, people: [{name: ann, room: null}]}\n";
        source(&(vars.to_owned() + &node("{files: {/f: {source: local}}}")), template.as_bytes())
    };
    refused(
        &with("set -e\nrm -rf {{ vars.d }}/*"),
        "local:2:11: this template would print null, since `vars.d` has no value",
    );
    for template in [
        "{{ vars.d ~ '/*' }}",
        "{{ '/srv/' ~ (vars.e or vars.d) }}",
        "{% set path = vars.d ~ '/x' %}{{ path | length }}",
        "{{ vars.d | default('x') }}",
        "{{ vars.d | trim }}",
        "{{ vars.d | string | length }}",
        "{{ '%s/*' | format(vars.d) }}",
        "{{ 'a' | replace('a', vars.d) }}",
        "{{ vars.list | join(',') }}",
        "{{ vars.list | map('upper') | first }}{{ vars.list | map('upper') | last }}",
        "{{ vars.people | join(',', attribute='room') }}",
        "{{ vars.list }}",
        "{{ vars.map }}",
        "{% for item in vars.list %}{{ item }}{% endfor %}",
        "{% macro m(a) %}{{ 'x' ~ a }}{% endmacro %}{{ m(vars.d) }}",
        "{{ 'a' if vars.e else none }}",
    ] {
        refused(&with(template), "would print null");
    }
    for (template, text) in [
        ("[{{ vars.e }}]", "[]"),
        ("{% if vars.d %}{{ vars.d }}{% endif %}", ""),
        ("{% if vars.d != none %}{{ 'x' ~ vars.d }}{% endif %}", ""),
        ("{{ vars.d is none }} {{ vars.d is defined }}", "true true"),
        ("{{ 'a' ~ (vars.d or 'b') ~ 1 }} {{ vars.d | default('c', true) | upper }}", "ab1 C"),
        ("{{ vars.list | select | join }} {{ vars.d | tojson }}", "a null"),
        ("{{ vars.people | join(',', attribute='name') }}{{ '' if vars.d }}", "ann"),
    ] {
        assert_eq!(rendered(&with(template)), text.as_bytes(), "{template}");
    }
    judge(
        &("vars: {d: }\n".to_owned() + &node("{hooks: {a: {run: [rm, '{{ vars.d }}/x']}}}")),
        "`vars.d` has no value",
    );
}

#[test]
fn a_template_that_is_not_text_is_an_error_and_any_other_file_is_copied() {
    let with =
        |more: &str, bytes: &[u8]| source(&node(&format!("{{files: {{/f: {{source: local, {more}}}}}}}")), bytes);
    let latin = b"{{ node.name }}\r\n# caf\xe9\n";
    refused(&with("", latin), "local:2:6: this is not UTF-8");
    refused(&with("", b"{% if true %}\x07{% endif %}"), "local:1:14: this is not UTF-8");
    assert_eq!(rendered(&with("template: false", latin)), latin);
    for bytes in [&b"caf\xe9\n"[..], b"\xff\0{{ a }}"] {
        assert_eq!(rendered(&with("", bytes)), bytes);
    }
}

#[test]
fn a_private_key_is_refused_wherever_it_would_be_stored() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let file = |keys: &str| node(&format!("{{files: {{/f: {{{keys}}}}}}}"));
    let cause = "write `secret: NAME`";
    let in_json = serde_json::json!({"private_key": PRIVATE_KEY.replace("OPENSSH ", "")}).to_string();
    let putty =
        "PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 1\nbm90IGEga2V5LCBub3QgYSBrZXksIG5vdCBhIGtleSwgbm90\n";
    for local in [PRIVATE_KEY, &PRIVATE_KEY.replace("OPENSSH", "RSA").replace('\n', "\r\n"), &in_json, putty] {
        refused(&source(&file("source: local"), local.as_bytes()), cause);
        refused(&source(&file("source: local, template: false, mode: '0600'"), local.as_bytes()), cause);
    }
    judge(&file(&format!("content: {PRIVATE_KEY:?}")), cause);
    judge(&file(&format!("base64: {}", BASE64_STANDARD.encode(PRIVATE_KEY))), cause);
    judge(&format!("vars: {{unused: {PRIVATE_KEY:?}}}"), cause);
    for harmless in [
        "grep -q -- '-----BEGIN RSA PRIVATE KEY-----' \"$1\"\n",
        "-----BEGIN PRIVATE KEY-----\n{{ secret('s') }}\n-----END PRIVATE KEY-----\n",
        &PRIVATE_KEY.replace("OPENSSH PRIVATE KEY", "CERTIFICATE"),
    ] {
        accepted(&source(&file("source: local"), harmless.as_bytes()));
    }
}

#[test]
fn an_executable_source_stays_executable() {
    let mode = |more: &str, bytes: &[u8]| {
        let plain = source(&node(&format!("{{files: {{/f: {{source: local, {more}}}}}}}")), bytes);
        let inventory = Source { executables: ["local".into()].into(), ..plain }.check().unwrap();
        spec(&inventory, "n1").files["/f"].mode.unwrap().to_string()
    };
    assert_eq!([mode("", b"a"), mode("", b"{{ secret('s') }}"), mode("mode: '0640'", b"a")], ["0755", "0700", "0640"]);
}

#[test]
fn a_key_option_that_sshd_rejects_is_refused() {
    for (options, cause) in [
        (r#"command="du -s /srv",no-pty,From="10.0.0.0/8,a b""#, ""),
        ("no-pyt", "did you mean `no-pty`?"),
        ("from=10.0.0.1", "with double quotes"),
    ] {
        judge(&format!("admin: {{user: ops, ssh_keys: ['{options} {KEY}']}}"), cause);
    }
}

#[test]
fn limits_take_the_ranges_and_words_of_limits_conf() {
    let inventory = source(&node("{kernel: {limits: {'1000:': {memlock: -1}, '@100:200': {stack: infinity}}}}"), b"")
        .check()
        .unwrap();
    let limits = serde_json::to_value(spec(&inventory, "n1").kernel.limits).unwrap();
    assert_eq!([&limits["1000:"]["memlock"]["hard"], &limits["@100:200"]["stack"]["soft"]], ["unlimited"; 2]);
}

#[test]
fn a_file_that_its_reader_would_ignore_is_refused() {
    let files = |files: &str| node(&format!("{{files: {{{files}}}}}"));
    for (directory, ignored, read) in [
        ("/etc/sudoers.d", "hpc.admins", "hpc-admins"),
        ("/etc/sudoers.d", "site~", "README"),
        ("/etc/cron.d", "backup.cron", ".placeholder"),
        ("/etc/sysctl.d", "99-site", "99-site.conf"),
        ("/usr/lib/modprobe.d", "lnet.cfg", "lnet.conf"),
        ("/etc/security/limits.d", "hpc", "hpc.conf.disabled"),
        ("/etc/ssh/sshd_config.d", "10-site.config", "10-site.conf"),
        ("/etc/apt/sources.list.d", "site.source", "site.sources"),
        ("/etc/apt/sources.list.d", "a+b.list", "a.list"),
        ("/etc/apt/preferences.d", "slurm-23.02", "slurm"),
        ("/etc/yum.repos.d", "site.conf", "site.repo"),
        ("/etc/exports.d", "site.export", "site.exports"),
        ("/etc/profile.d", "modules", "modules.csh"),
        ("/etc/systemd/system/slurmd.service.d", "override", "override.conf"),
        ("/etc/systemd/journald.conf.d", "size.ini", "size.conf"),
        ("/etc/systemd/system", "app.servce", "app@.service"),
        ("/usr/local/share/ca-certificates", "site.pem", "site.crt"),
    ] {
        judge(
            &files(&format!("{directory}/{ignored}: {{content: x}}")),
            &format!("would ignore {directory}/{ignored}: its name"),
        );
        judge(&files(&format!("{directory}/{read}: {{content: x}}")), "");
    }
    for (keys, cause) in [
        ("/etc/sysctl.d/a: {content: '{{ roles.all[0].ip }}'}", "must end with `.conf`"),
        ("/etc/sysctl.d/a: {content: x}, /b: {content: /etc/sysctl.d/a.conf}", "must end with `.conf`"),
        ("/etc/sudoers.d/a: {content: x, owner: ann}", "must belong to root"),
        ("/etc/cron.d/a: {content: x, mode: '0664'}", "only root may write"),
        ("/etc/cron.daily/a: {content: x}", "must be executable"),
        ("/etc/profile.d/site: {directory: true}, /etc/profile.d/site/part: {content: x}", ""),
        (
            "/etc/yum.repos.d/KEY: {content: x}, /etc/yum.repos.d/a.repo: {content: 'gpgkey=file:///etc/yum.repos.d/KEY'}",
            "",
        ),
        (
            "/etc/profile.d/a.py: {content: x}, /etc/profile.d/a.sh: {content: 'python3 $here/a.py {{ roles.all[0].ip }}'}",
            "",
        ),
    ] {
        judge(&files(keys), cause);
    }
}

#[test]
fn a_program_among_the_files_must_be_runnable() {
    for (files, program, cause) in [
        ("/opt/a: {content: x}", "hooks: {h: {run: [/opt/a]}}", "`h` cannot run /opt/a: its mode is 0644"),
        ("/usr/local/bin/a: {content: x}", "checks: {c: {run: [a]}}", "cannot run /usr/local/bin/a"),
        ("/opt/a: {content: x}, /opt/b: {link: a}", "hooks: {h: {run: [/opt/b]}}", "cannot run /opt/a"),
        ("/opt/a: {content: x, mode: '0700'}", "hooks: {h: {run: [/opt/a], user: ann}}", "not to ann"),
        ("/opt/a: {content: x, mode: '0700', owner: ann}", "hooks: {h: {run: [/opt/a], user: ann}}", ""),
        ("/opt/a: {content: x}", "hooks: {h: {run: [sh, /opt/a]}}", ""),
    ] {
        judge(&node(&format!("{{files: {{{files}}}, {program}}}")), cause);
    }
}

#[test]
fn keys_that_contradict_each_other_are_refused() {
    let drop_in = |content: &str| format!("files: {{/etc/ssh/sshd_config.d/a.conf: {{content: \"{content}\"}}}}");
    for (keys, cause) in [
        (drop_in("passwordauthentication=yes"), "set `ssh.password_login` instead"),
        (drop_in("PasswordAuthentication no") + ", ssh: {password_login: true}", "set `ssh.password_login` instead"),
        (drop_in("PasswordAuthentication no"), ""),
        (drop_in("Match Group guests\\n PasswordAuthentication yes"), ""),
        ("exports: {/srv: {to: [10.0.0.0/24]}}, services: {nfs-server: stopped}".into(), "`exports` needs it"),
        ("files: {/var/lib/muster-agent/identity.json: {content: x}}".into(), "is the agent's own"),
        ("files: {/var/lib/muster-agent2: {content: x}}".into(), ""),
        ("services: {nfs-server: stopped, sssd: stopped}".into(), ""),
    ] {
        judge(&node(&format!("{{{keys}}}")), cause);
    }
}

#[test]
fn globs_that_take_the_same_disk_are_refused() {
    for (one, other, overlap) in [
        ("lun*", "lun1", true),
        ("lun[0-3]", "lun[3-5]", true),
        ("nvme-*", "nvme-Amazon_*_vol?", true),
        ("lun[!0]", "lun?", true),
        ("lun[!0]", "lun0", false),
        ("lun[0-3]", "lun[4-7]", false),
        ("lun1", "lun1?", false),
        ("*_data*", "*_scratch*", false),
        ("lun*", "deeper/lun0", false),
    ] {
        for (a, b) in [(one, other), (other, one)] {
            let disks = format!("{{disks: {{/a: {{devices: '/dev/disk/{a}'}}, /b: {{devices: '/dev/disk/{b}'}}}}}}");
            judge(&node(&disks), if overlap { "would take the same device" } else { "" });
        }
    }
}

#[test]
fn an_export_must_be_reachable_through_the_servers_firewall() {
    let site = |to: &str, rule: &str, mount: &str| {
        format!(
            "nodes:
  nfs1: {{ip: 10.0.0.5, config: {{exports: {{/srv: {{to: {to}}}}}, firewall: {{ssh: {{ports: 22, from: anywhere}}, nfs: {rule}}}}}}}
  a1: {{ip: 10.0.1.1, roles: a, config: {{mounts: {{/m: {mount}}}}}}}
  a2: {{ip: 10.0.1.2, roles: [a, b]}}
  late: {{roles: late}}
pools: {{p: {{names: 'p[1-2]', roles: pooled, allow_from: 10.8.0.0/24}}}}
roles: {{a: , b: , late: , pooled: }}"
        )
    };
    let (closed, mount) = ("closes NFS to clients of /srv", "{type: nfs, source: 'nfs1:/srv'}");
    for (to, rule, mount, cause) in [
        ("'@a'", "null", "null", "`nfs: {ports: [2049], from: [\"@a\"]}`"),
        ("'@a'", "{ports: 2049, protocol: udp, from: '@a'}", "null", closed),
        ("'@a'", "{ports: 2049, from: '@late'}", "null", closed),
        ("'@pooled'", "{ports: 2049, from: 10.0.0.0/16}", "null", closed),
        ("10.9.0.0/24", "{ports: 2049, from: '@a'}", "null", closed),
        ("'@a'", "{ports: 2049, from: '@b'}", mount, "closes port 2049 to this node"),
        ("'@a'", "{ports: 2049, from: '@a'}", "{type: nfs, source: 'nfs1:/srv', options: vers=3}", "closes port 111"),
        ("'@a'", "{ports: 2000-3000, from: 10.0.1.0/24}", mount, ""),
        ("10.0.0.0/8", "{ports: 2049, from: '@a'}", mount, ""),
        ("'@late'", "{ports: 2049, from: '@late'}", "null", ""),
        ("'@late'", "{ports: 2049, from: 10.0.0.0/8}", "null", ""),
        ("10.9.0.0/24", "{ports: 2049, from: '@late'}", "null", ""),
        ("'@late'", "{ports: 2049, from: '{{ roles.late[0].ip }}'}", "null", ""),
        ("'@pooled'", "{ports: 2049, from: 10.8.0.0/16}", "null", ""),
    ] {
        judge(&site(to, rule, mount), cause);
    }
}

#[test]
fn a_mistyped_server_and_an_export_of_the_system_are_refused() {
    for (export, server, cause) in [
        ("/srv/home", "nsf1:/srv/other", "`nsf1` is not a node; did you mean `nfs1`?"),
        ("/srv/home", "storage:/srv/home", "did you mean `nfs1`?"),
        ("/srv/home", "filer:/vol/home", ""),
        ("/srv/home", "nfs2.example.org:/srv/home", ""),
        ("/etc", "filer:/vol", "would open /etc/muster"),
        ("/var/lib", "filer:/vol", "would open /var/lib/cloud"),
        ("/etc/slurm", "filer:/vol", ""),
    ] {
        let nodes = format!(
            "nodes: {{nfs1: {{config: {{exports: {{{export}: {{to: '@all'}}}}}}}}, \
             n1: {{config: {{mounts: {{/m: {{type: nfs, source: '{server}'}}}}}}}}}}"
        );
        judge(&nodes, cause);
    }
}

#[test]
fn a_short_domain_and_a_directory_without_tls_are_refused() {
    let active = "type: active-directory, id_mapping: true, account: {user: u, secret: s}, domain:";
    let ldap = |server: &str, option: &str| {
        format!("type: ldap, base: dc=a, servers: ['{server}'], sssd_options: {{{option}}}")
    };
    for (keys, cause) in [
        (format!("{active} CORP"), "full DNS name"),
        (format!("{active} corp.org, sssd_options: {{ldap_id_use_start_tls: false}}"), ""),
        (ldap("ldaps://l.org", "ldap_tls_reqcert: Never"), "lets any server pass"),
        (ldap("ldap://l.org", "ldap_id_use_start_tls: False"), "turns TLS off"),
        (ldap("ldaps://l.org", "ldap_id_use_start_tls: false, ldap_uri: 'ldap://l.org'"), "turns TLS off"),
        (ldap("ldap://l.org", "ldap_auth_disable_tls_never_use_in_production: true"), "passwords with no TLS"),
        (ldap("ldaps://l.org", "ldap_id_use_start_tls: false, ldap_tls_reqcert: hard"), ""),
    ] {
        judge(&format!("directory: {{{keys}}}"), cause);
    }
}
