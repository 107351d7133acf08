//! A site's own way of booting: its cloud-config, its proxy, a second part of user data, and a machine that already runs.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use muster_tests::command::{Run, eventually};
use muster_tests::lab::{CONTAINER_PATIENCE, Lab, repository, ssh, stage, web_proxy};
use muster_tests::programs;

use crate::site::{self, N1, N2, N3, prints};

const CLOUD_CONFIG: &str = "#cloud-config
packages: [hello]
write_files: [{path: /etc/site-note, content: written}]
runcmd: ['hello >/var/tmp/site-ran']
";

fn inventory(config_of_n1: &str) -> String {
    format!(
        "cloud_config: site-init.yaml\nnodes: {{n1: {{ip: {}, config: {{{config_of_n1}}}}}, n2: {{ip: {}}}, n3: {{ip: {}}}}}
roles: {{all: {{upgrade: {{packages: never}}, files: {{/etc/motd: {{content: '{{{{ node.name }}}}'}}}}}}}}",
        N1.address, N2.address, N3.address
    )
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn a_site_keeps_its_own_boot_and_its_running_machines() -> Result<()> {
    Lab::test_without_domain(|lab| {
        stage("three machines start, each in its own way", || start(lab))?;
        stage("a running machine is adopted, with no cloud-init and no reboot", || adopt(lab))?;
        stage("the site's cloud-config has run, behind the proxy", || behind_proxy(lab))?;
        stage("a second part's runcmd runs beside Muster's", || {
            prints(&lab.container(&N3), "cat /var/tmp/second-part /etc/motd", "ran n3")
        })?;
        stage("dropping the proxy and the archive undoes them", || undo(lab))
    })
}

fn start(lab: &Lab) -> Result<()> {
    let (direct, proxy) = (repository::start_signed(lab)?, web_proxy::start(lab)?);
    let outside = format!("http://{}:{}", web_proxy::OUTSIDE, direct.rsplit(':').next().unwrap_or_default());
    let pack = "mkdir -p tool-1.0/bin && echo tool >tool-1.0/bin/tool && tar czf site/tool.tgz tool-1.0 && sha256sum site/tool.tgz";
    let sum = Command::new("sh").args(["-c", pack]).current_dir(lab.path("")).text()?;
    fs::write(lab.path("site-init.yaml"), CLOUD_CONFIG)?;
    let config = format!(
        "proxy: {{url: '{proxy}', except: [.lab.test]}}, packages: {{site-tool: present}},
         repositories: {{site: {{type: apt, url: '{outside}/apt', suite: stable/, key_file: key.asc}}}},
         files: {{/opt/tool: {{url: '{outside}/tool.tgz', sha256: '{}', unpack: true, strip: 1, owner: daemon}}}}",
        &sum[..64]
    );
    site::apply(lab, &inventory(&config))?;
    lab.controller().serve()?;
    lab.container(&N1).launch()?;

    let admin = format!(
        "{{name: labadmin, sudo: 'ALL=(ALL) NOPASSWD:ALL', ssh_authorized_keys: ['{}']}}",
        ssh::admin_public_key(lab)?
    );
    lab.container(&N2).launch_from(&format!("#cloud-config\nusers: [{admin}]\n"))?;

    let parts = [
        lab.controller().text(&["user-data", "n3"])?,
        "#cloud-config\nruncmd: ['echo ran >/var/tmp/second-part']\n".into(),
    ];
    let parts = parts.map(|part| format!("--part\nContent-Type: text/cloud-config\n\n{part}\n")).concat();
    lab.container(&N3)
        .launch_from(&format!("Content-Type: multipart/mixed; boundary=part\nMIME-Version: 1.0\n\n{parts}--part--\n"))
}

fn adopt(lab: &Lab) -> Result<()> {
    let node = lab.container(&N2);
    // Its host key is still its own.
    let as_root = |script: &str| {
        node.ssh().option("StrictHostKeyChecking=no").option("UserKnownHostsFile=/dev/null").as_root(script)
    };
    eventually("n2 has booted", CONTAINER_PATIENCE, || as_root("cloud-init status | grep done").run())?;
    let job = as_root(
        "touch /etc/cloud/cloud-init.disabled; rm /usr/bin/cloud-init; systemd-run --quiet --unit job sleep infinity
        systemctl show job --property MainPID",
    )
    .text()?;
    as_root("install -m 755 /dev/stdin /root/muster-agent").stdin(fs::File::open(programs::agent()?)?).run()?;
    let traces =
        "find /etc /var/lib/dpkg -type f ! -path '*muster*' -printf '%p %C@\\n' | sort; hostname; nft list ruleset";
    let before = as_root(traces).text()?;
    lab.controller().text(&["hold", "n2", "--reason", "a dry run"])?;
    as_root("/root/muster-agent install --user-data /dev/stdin")
        .input(&lab.controller().text(&["user-data", "n2"])?)?
        .run()?;
    eventually("it has looked", CONTAINER_PATIENCE, || {
        let drift = lab.controller().json(&["drift", "n2"])?;
        ensure!(drift["out_of_date"] == "" && drift["due"].to_string().contains("/etc/motd"), "{drift}");
        Ok(())
    })?;
    let after = as_root(traces).text()?;
    ensure!(
        after == before,
        "a dry run changed {:?}",
        after.lines().filter(|it| !before.contains(it)).collect::<Vec<_>>()
    );
    lab.controller().text(&["unhold", "n2"])?;
    site::wait(lab)?;
    prints(&node, "systemctl show job --property MainPID; hostname; cat /etc/motd", &format!("{job} n2 n2"))?;
    node.sudo("rm /root/muster-agent")?;
    node.reboot()?;
    node.wait_until("it is ready again", "muster-agent status").map(drop)
}

fn behind_proxy(lab: &Lab) -> Result<()> {
    let node = &lab.container(&N1);
    prints(node, "cat /var/tmp/site-ran /etc/site-note", "Hello, world! written")?;
    prints(
        node,
        "cat /opt/tool/bin/tool /usr/share/site-tool-version; stat --format %U /opt/tool/bin/tool",
        "tool 2.0 daemon",
    )?;
    let log = web_proxy::log(lab)?;
    for file in ["/hello_", "/site-tool", "/tool.tgz"] {
        ensure!(log.contains(file), "{file} did not come through the proxy:\n{log}");
    }
    node.changes_nothing()
}

fn undo(lab: &Lab) -> Result<()> {
    site::apply(lab, &inventory(""))?;
    site::wait(lab)?;
    let left = "grep -rlE 'muster/apt-proxy|:3128' /etc/apt /etc/environment || true; ls /opt";
    prints(&lab.container(&N1), left, "")
}
