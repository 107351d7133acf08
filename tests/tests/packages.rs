//! The packages, made from the programs under test: a bastion installs the deb, and a node turns ready from it.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::cluster::ADMIN;
use muster_tests::lab::{Lab, Machine, ssh, stage, timeout_option};
use muster_tests::programs;

static BASTION: Machine = Machine::container("bastion1", 21);
static BLANK: Machine = Machine::container("node1", 22);
static PACKAGED: Machine = Machine::container("node2", 23);
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
#[ignore = "needs the lab: run make test as root"]
fn a_bastion_installs_the_deb_and_keeps_its_state_through_an_upgrade_and_a_purge() -> Result<()> {
    Lab::test_without_domain(|lab| {
        stage("launch the machines", || launch(lab))?;
        stage("make the packages", || pack(lab))?;
        stage("the deb, the rpm and the tarball hold the same files", || compare_formats(lab))?;
        stage("nodes turn ready from the packages", || install(lab))?;
        stage("the agent upgrades its own package, and the controller's", || upgrade_by_the_agent(lab))?;
        stage("the agent removes its own package", || remove_by_the_agent(lab))?;
        stage("the rpm's scripts let the agent do the same", || rpm_by_the_agent(lab))?;
        stage("an upgrade restarts the controller", || upgrade(lab))?;
        stage("a purge leaves the state", || purge(lab))?;
        stage("root can make state for the service on the bastion", || start_afresh(lab))
    })
}

/// `bastion` and `packaged` are the roles of those two machines.
fn inventory(lab: &Lab, bastion: &str, packaged: &str) -> Result<String> {
    Ok(format!(
        "version: 1
cluster: packaged
domain: lab.test
controller: {{addresses: ['bastion1:7444']}}
admin: {{user: {ADMIN}, ssh_keys: ['{}']}}
nodes: {{bastion1: {{ip: {}, roles: [bastion]}}, node1: {{ip: {}}}, node2: {{ip: {}, roles: [packaged]}}}}
secrets: {{token: {{generate: password}}}}
roles: {{all: {{files: {{/etc/token: {{secret: token}}}}}}, bastion: {{{bastion}}}, packaged: {{{packaged}}}}}
",
        ssh::admin_public_key(lab)?,
        BASTION.address,
        BLANK.address,
        PACKAGED.address
    ))
}

fn launch(lab: &Lab) -> Result<()> {
    lab.controller().apply(&inventory(lab, "", "upgrade: {packages: first-boot}")?)?;
    lab.controller().trust_hosts()?;
    [&BASTION, &BLANK, &PACKAGED].into_iter().try_for_each(|machine| lab.container(machine).launch())
}

fn pack(lab: &Lab) -> Result<()> {
    fs::create_dir(lab.path("programs"))?;
    symlink(programs::muster()?, lab.path("programs/muster"))?;
    symlink(programs::agent()?, lab.path("programs/muster-agent-x86_64"))?;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/packages/pack");
    Command::new(script).args([lab.path("programs"), lab.path("packages")]).run()
}

fn compare_formats(lab: &Lab) -> Result<()> {
    let shell = |script: &str| {
        Command::new("bash").args(["-eo", "pipefail", "-c", script]).current_dir(lab.path("packages")).text()
    };
    ensure!(shell("sha256sum --check SHA256SUMS")?.lines().count() == 5, "not every package has a checksum");
    let [deb, rpm, tarball] = [
        "for deb in *.deb; do dpkg-deb --extract $deb deb; done; cd deb/usr",
        "rpm --root $PWD/rpm --dbpath /db --install --nodeps --noscripts *.rpm; cd rpm/usr",
        "tar --extract --file *.tar.gz --one-top-level=tar --strip-components 1; cd tar",
    ]
    .map(|unpack| shell(&format!("{unpack}; bin/muster --version; find . -type f -printf '%P %m %u\\n' | sort")));
    let deb = deb?;
    ensure!(deb == rpm? && deb == tarball?, "they differ; the debs hold\n{deb}");
    for file in [
        "bin/muster-agent 755 root",
        "lib/muster/muster-agent-x86_64 755 root",
        "share/man/man1/muster-secret-set.1.gz 644 root",
        "share/man/man1/muster-agent-run.1.gz 644 root",
        "share/bash-completion/completions/muster-agent 644 root",
    ] {
        ensure!(deb.lines().any(|line| line == file), "{file} is not in\n{deb}");
    }
    shell("systemd-analyze security --offline=true --threshold=20 deb/usr/lib/systemd/system/muster.service").map(drop)
}

fn install_deb(lab: &Lab, machine: &'static Machine, package: &str) -> Result<()> {
    let deb = File::open(lab.path(format!("packages/{package}_{VERSION}-1_amd64.deb")))?;
    lab.container(machine).wait_until("it has booted", "cloud-init status --wait")?;
    lab.container(machine).ssh().as_root("cat >/root/package.deb; dpkg --install /root/package.deb").stdin(deb).run()
}

/// Makes the installed deb, under another release number, the only one in a repository on the machine.
fn publish(lab: &Lab, machine: &'static Machine, release: u32) -> Result<()> {
    let script = format!(
        "mkdir -p /srv/debs; cd /srv/debs; [ -d /root/next ] || dpkg-deb --raw-extract /root/package.deb /root/next
         sed -i '/^Version/s/-.*/-{release}/' /root/next/DEBIAN/control; dpkg-deb -Znone --build /root/next next.deb
         {{ dpkg-deb --field next.deb; echo Filename: ./next.deb; stat -c 'Size: %s' next.deb
           echo SHA256: $(sha256sum <next.deb | cut -c-64); }} >Packages
         echo 'deb [trusted=yes] file:/srv/debs ./' >/etc/apt/sources.list.d/next.list"
    );
    lab.container(machine).sudo(&script).map(drop)
}

fn apply(lab: &Lab, bastion: &str, packaged: &str) -> Result<()> {
    let file = lab.controller().inventory_file();
    fs::write(&file, inventory(lab, bastion, packaged)?)?;
    remote(lab, &["apply", &file.to_string_lossy(), "--yes"]).map(drop)
}

fn remote(lab: &Lab, arguments: &[&str]) -> Result<String> {
    lab.controller().command(arguments)?.args(["--controller", "ssh://bastion1"]).stdin(Stdio::null()).text()
}

/// The user and the program of a service's process.
fn running(lab: &Lab, machine: &'static Machine, service: &str) -> Result<String> {
    let script = format!("p=$(systemctl show -P MainPID {service}); echo $(ps -o user= $p) $(readlink /proc/$p/exe)");
    Ok(lab.container(machine).sudo(&script)?.trim().to_owned())
}

fn install(lab: &Lab) -> Result<()> {
    install_deb(lab, &BASTION, "muster")?;
    install_deb(lab, &PACKAGED, "muster-agent")?;
    publish(lab, &PACKAGED, 2)?;
    lab.controller().deploy(BASTION.name)?;
    remote(lab, &["wait", &timeout_option()])?;
    let seen = [running(lab, &BASTION, "muster")?, running(lab, &PACKAGED, "muster-agent")?];
    ensure!(seen == ["muster /usr/bin/muster", "root /usr/bin/muster-agent"], "{seen:?} are running");
    let served = lab.container(&BASTION).sudo("sha256sum </usr/lib/muster/muster-agent-x86_64")?;
    ensure!(lab.container(&BLANK).sudo("sha256sum </usr/local/bin/muster-agent")? == served, "it has another agent");
    runs_release(lab, &PACKAGED, "muster-agent", 2).context("after the first boot's upgrade")
}

/// A process whose file has been replaced has " (deleted)" after the program's name.
fn runs_the_installed(package: &str) -> String {
    format!("test \"$(readlink /proc/$(systemctl show -P MainPID {package})/exe)\" = /usr/bin/{package}")
}

fn runs_release(lab: &Lab, machine: &'static Machine, package: &str, release: u32) -> Result<()> {
    let installed = format!(
        "dpkg-query --show --showformat '${{Status}} ${{Version}}' {package} | grep 'ok installed {VERSION}-{release}'"
    );
    let node = lab.container(machine);
    node.wait_until(&format!("release {release} runs"), &format!("{installed}; {}", runs_the_installed(package)))?;
    remote(lab, &["wait", &timeout_option()])?;
    let history = node.sudo("cat /var/log/apt/history.log")?;
    let is_whole = history.matches("Start-Date").count() == history.matches("End-Date").count();
    ensure!(is_whole && !history.contains("Error"), "apt was cut short:\n{history}");
    Ok(())
}

/// A role whose hook runs the command, and then notes its name and whether the agent is being stopped.
fn hook(name: &str, command: &str) -> String {
    let note = format!("echo {name} $(systemctl is-active muster-agent) >>/root/hooks");
    format!("hooks: {{{name}: {{run: [sh, -ec, '{command}; sleep 2; {note}']}}}}")
}

fn hooks_ran(lab: &Lab, names: &[&str]) -> Result<()> {
    let last = names.last().context("no hook is named")?;
    let notes = lab.container(&PACKAGED).wait_until(last, &format!("grep -q ^{last} /root/hooks; cat /root/hooks"))?;
    ensure!(notes.lines().eq(names.iter().map(|name| format!("{name} active"))), "the hooks noted\n{notes}");
    Ok(())
}

fn upgrade_by_the_agent(lab: &Lab) -> Result<()> {
    publish(lab, &BASTION, 3)?;
    publish(lab, &PACKAGED, 3)?;
    let pin = |package| format!("packages: {{{package}: {VERSION}-3}}");
    // The hook starts the moment that apt has ended.
    apply(lab, &pin("muster"), &format!("{}, {}", pin("muster-agent"), hook("follows", "true")))?;
    runs_release(lab, &BASTION, "muster", 3)?;
    runs_release(lab, &PACKAGED, "muster-agent", 3)?;

    publish(lab, &PACKAGED, 4)?;
    apply(lab, "", &hook("installs", &format!("apt-get update; apt-get install --yes muster-agent={VERSION}-4")))?;
    runs_release(lab, &PACKAGED, "muster-agent", 4)?;
    hooks_ran(lab, &["follows", "installs"])
}

const AGENT_IS_GONE: &str = "test $(systemctl show -P ActiveState muster-agent) = inactive
    test ! -e /usr/bin/muster-agent; test ! -L /etc/systemd/system/multi-user.target.wants/muster-agent.service";

/// Only the package's own unit is stopped, so it takes the place of the one from user data.
fn remove_by_the_agent(lab: &Lab) -> Result<()> {
    let node = lab.container(&PACKAGED);
    node.sudo(
        "systemctl disable --now muster-agent; rm /etc/systemd/system/muster-agent.service
         systemctl daemon-reload; systemctl enable --now muster-agent",
    )?;
    apply(lab, "", &format!("packages: {{rpm: present}}, {}", hook("outlives", "dpkg --remove muster-agent")))?;
    hooks_ran(lab, &["follows", "installs", "outlives"])?;
    node.wait_until("the agent is gone", AGENT_IS_GONE)?;
    let unfinished = node.sudo("dpkg --audit")?;
    ensure!(unfinished.is_empty(), "{unfinished}");
    Ok(())
}

/// This is Debian's rpm, whose database knows none of the dependencies.
fn rpm_by_the_agent(lab: &Lab) -> Result<()> {
    let (node, rpm) = (lab.container(&PACKAGED), "rpm --dbpath /var/lib/rpm --nodeps");
    let package = File::open(lab.path(format!("packages/muster-agent-{VERSION}-1.x86_64.rpm")))?;
    let start = "systemctl enable --now muster-agent";
    apply(lab, "", "")?;
    node.ssh().as_root(&format!("cat >/root/a.rpm; {rpm} --install /root/a.rpm; {start}")).stdin(package).run()?;

    apply(lab, "", &hook("replaces", &format!("{rpm} --reinstall /root/a.rpm")))?;
    hooks_ran(lab, &["follows", "installs", "outlives", "replaces"])?;
    node.wait_until("the new agent runs", &runs_the_installed("muster-agent"))?;

    apply(lab, "", &hook("erases", &format!("{rpm} --erase muster-agent")))?;
    hooks_ran(lab, &["follows", "installs", "outlives", "replaces", "erases"])?;
    node.wait_until("the agent is gone", AGENT_IS_GONE)?;
    node.sudo(&format!("{rpm} --install /root/a.rpm; {start}")).map(drop)
}

/// Only a controller with the same keys can do this.
fn nodes_still_follow(lab: &Lab) -> Result<()> {
    remote(lab, &["secret", "rotate", "token"])?;
    remote(lab, &["wait", &timeout_option()])?;
    let token = remote(lab, &["secret", "get", "token"])?;
    ensure!(lab.container(&BLANK).sudo("cat /etc/token")? == token, "the node lacks the new secret");
    Ok(())
}

fn upgrade(lab: &Lab) -> Result<()> {
    publish(lab, &BASTION, 4)?;
    lab.container(&BASTION).sudo(
        "before=$(systemctl show -P InvocationID muster); dpkg --install /srv/debs/next.deb
         systemctl is-enabled muster; systemctl is-active muster; [ $before != $(systemctl show -P InvocationID muster) ]",
    )?;
    nodes_still_follow(lab)
}

fn purge(lab: &Lab) -> Result<()> {
    let left = lab
        .container(&BASTION)
        .sudo("dpkg --purge muster >/dev/null; systemctl is-active muster || ls /var/lib/muster")?;
    ensure!(left.starts_with("inactive\n") && left.contains("master.key"), "after the purge: {left}");
    lab.container(&BASTION).sudo("dpkg --install /root/package.deb; systemctl enable --now muster")?;
    nodes_still_follow(lab)
}

/// The guest installs nothing under /usr/share/doc, so the example is the one that `publish` unpacked.
fn start_afresh(lab: &Lab) -> Result<()> {
    let bastion = lab.container(&BASTION);
    bastion.sudo(
        "systemctl stop muster; find /var/lib/muster -mindepth 1 -delete
         muster apply /root/next/usr/share/doc/muster/examples/demo.yaml --create; systemctl start muster",
    )?;
    bastion.wait_until("it serves the new cluster", "muster status -o json | grep '\"serving\": true'").map(drop)
}
