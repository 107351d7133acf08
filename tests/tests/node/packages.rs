//! apt and dnf, against signed repositories of the lab's own.

use anyhow::{Context, Result, ensure};
use muster_tests::lab::{Container, Lab, repository, stage};

use crate::site::{self, N1, prints, reports, succeeds};

const VERSION: &str = "cat /usr/share/site-tool-version";
const BOOTS: &str = "journalctl --list-boots --quiet | grep -cE '^ *-?[0-9]+ '";

#[test]
#[ignore = "needs the lab: run make test as root"]
fn packages_come_from_signed_repositories_in_the_versions_asked_for() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let (url, node) = (repository::start_signed(lab)?, &lab.container(&N1));
        let apt = |suite: &str, key: &str| {
            format!("repositories: {{site: {{type: apt, url: '{url}/apt', suite: {suite}/, key_file: {key}.asc}}}}\n")
        };
        stage("the first boot's upgrade survives its reboot", || first_boot(lab, node, &apt("updates", "key")))?;
        stage("a repository with the wrong key is refused", || {
            let role = apt("stable", "other-key") + "packages: {site-tool: present}";
            reports(lab, &role, &["packages repository site: failed", "not signed"])?;
            lab.controller().until_reported(N1.name, &["packages site-tool: blocked"])?;
            node.wait_until("the earlier source is back", "grep updates/ /etc/apt/sources.list.d/muster-site.sources")
                .map(drop)
        })?;
        stage("a lock is waited for", || locked(lab, node, &apt("stable", "key")))?;
        stage("apt swaps, but keeps what the node needs", || apt_swaps(lab, node, &apt("stable", "key")))?;
        stage("a hold and a broken package are named", || obstacles(lab, node, &apt("stable", "key")))?;
        stage("apt pins and removes", || {
            pins_and_removes(lab, node, &apt("stable", "key"), "apt-get -qq --yes upgrade >/dev/null")
        })?;
        stage("dnf pins and removes", || dnf(lab, node, &url))
    })
}

fn first_boot(lab: &Lab, node: &Container, repository: &str) -> Result<()> {
    let role = format!(
        "{repository}upgrade: {{packages: first-boot}}\nhooks: {{once: {{run: [sh, -c, 'cat /usr/share/zstd-version >>/var/tmp/hook']}}}}"
    );
    site::open(lab, &site::lone(&role), &[&N1])?;
    prints(node, &format!("{BOOTS}; cat /var/tmp/hook; cloud-init status --wait >/dev/null"), "2 99.0")?;
    node.changes_nothing()?;

    succeeds(lab, repository)?;
    let line = reports(lab, &role, &["packages first-boot upgrade: skipped"])?;
    ensure!(line.contains("past its first boot"), "{line}");
    prints(node, BOOTS, "2")
}

fn locked(lab: &Lab, node: &Container, repository: &str) -> Result<()> {
    let hold = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(999)";
    node.sudo(&format!("systemd-run --unit holder python3 -c \"{hold}\""))?;
    node.wait_until("the lock is held", "! apt-get check")?;
    reports(
        lab,
        &format!("{repository}packages: {{site-tool: present}}"),
        &["packages site-tool: waiting", "held by process", "python3"],
    )?;
    node.sudo("systemctl stop holder")?;
    site::look_for_drift(node)?;
    site::wait(lab)
}

/// The lab's packages that are installed, of those that the globs match.
fn has(node: &Container, globs: &str, names: &str) -> Result<()> {
    prints(node, &format!("shopt -s nullglob; cd /usr/share; echo {{{globs}}}*-version | sed s/-version//g"), names)
}

fn swaps(lab: &Lab, node: &Container, repository: &str) -> Result<()> {
    let role = |packages: &str| format!("{repository}packages: {{{packages}}}");
    succeeds(lab, &role("clock-a: present, clock-user: present, extra: absent"))?;
    has(node, "clock,extra", "clock-a clock-user")?;
    reports(lab, &role("clock-a: present, clock-b: present"), &["packages clock-b: failed", "clock-a"])?;
    succeeds(lab, &role("clock-a: absent, clock-b: present"))?;
    has(node, "clock,extra", "clock-b clock-user")
}

fn apt_swaps(lab: &Lab, node: &Container, repository: &str) -> Result<()> {
    let role = |packages: &str| format!("{repository}packages: {{{packages}}}");
    swaps(lab, node, repository)?;
    let line = reports(lab, &role("site-timesyncd: present"), &["packages site-timesyncd: ok"])?;
    ensure!(line.ends_with("apt removed chrony to make way"), "{line}");
    succeeds(lab, &role("site-ipa: present, own-agent: present, 'libboth:i386': present, only32: present"))?;
    has(node, "chrony,site-ti,site-ipa", "chrony site-ipa")?;
    succeeds(lab, &role("libboth: present, 'libboth:i386': absent, only32: present"))?;
    prints(node, "dpkg-query --show --showformat='${binary:Package} ' libboth only32", "libboth:amd64 only32:i386")?;

    let dangers = role("no-sshd: present, own-agent: absent, 'hello:arm46': present");
    reports(lab, &dangers, &["packages no-sshd: failed", "cannot be managed without openssh-server"])?;
    lab.controller().until_reported(
        N1.name,
        &["packages own-agent: failed", "cannot be managed without its /usr/bin/muster-agent"],
    )?;
    lab.controller().until_reported(N1.name, &["packages hello:arm46: failed"])?;
    succeeds(lab, repository)?;
    prints(node, "dpkg --print-foreign-architectures; systemctl is-active ssh", "i386 active")
}

fn obstacles(lab: &Lab, node: &Container, repository: &str) -> Result<()> {
    let role = |packages: &str| format!("{repository}packages: {{{packages}}}");
    node.sudo("apt-mark hold libsite")?;
    reports(lab, &role("site-tool: 1.0"), &["packages site-tool: failed", "`apt-mark unhold libsite`"])?;
    reports(lab, &role("broken: present"), &["packages broken: failed", "post-installation script", "exit status 7"])?;
    succeeds(lab, &role("broken: absent"))?;
    node.sudo("apt-mark unhold libsite").map(drop)
}

/// site-tool is at its latest version beforehand.
fn pins_and_removes(lab: &Lab, node: &Container, repository: &str, upgrade: &str) -> Result<()> {
    let role = |packages: &str| format!("{repository}packages: {{{packages}}}");
    prints(node, VERSION, "2.0")?;
    succeeds(lab, &role("site-tool: 1.0, site-plugin: present"))?;
    prints(node, &format!("{upgrade}; {VERSION} /usr/share/libsite-version"), "1.0 1.0")?;
    node.changes_nothing()?;
    let installed_at = "stat --format %z /usr/share/site-tool-version";
    let before = node.sudo(installed_at)?;
    site::wait(lab)?;
    lab.controller().text(&["patch", "n1", "--settle", "0"])?;
    prints(node, installed_at, &before).context("a patch leaves a pinned package alone")?;
    reports(lab, &role("site-tool: 3.0"), &["packages site-tool: failed", "3.0"])?;
    reports(lab, &role("site-tool: absent"), &["packages site-tool: failed", "site-plugin"])?;
    prints(node, "cat /usr/share/site-{tool,plugin}-version", "1.0 1.0")?;
    succeeds(lab, &role("site-tool: 2.*"))?;
    prints(node, VERSION, "2.0")?;
    succeeds(lab, &role("site-tool: absent, site-plugin: absent, site-ipa: absent"))?;
    succeeds(lab, "vars: {}")?;
    prints(
        node,
        "find /usr/share /etc/apt /etc/yum.repos.d /etc/pki -maxdepth 2 -name 'site-*-version' -o -name 'muster-*' 2>/dev/null || true",
        "",
    )
}

/// No RHEL root is to be had, so this is Debian with the real dnf and rpm, and without the file that says it is Debian.
fn dnf(lab: &Lab, node: &Container, url: &str) -> Result<()> {
    succeeds(lab, "packages: {dnf: present, rpm: present, clock-b: absent, clock-user: absent, libboth: absent}")?;
    node.sudo(
        "mkdir -p /etc/dnf/vars /etc/rpm; echo 9 >/etc/dnf/vars/releasever
        echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros; rpm --initdb; rm /etc/debian_version",
    )?;
    let repository =
        |key: &str| format!("repositories: {{site: {{type: dnf, url: '{url}/dnf', key_file: {key}.asc}}}}\n");
    reports(
        lab,
        &(repository("other-key") + "packages: {site-tool: present}"),
        &["packages site-tool: failed", "GPG"],
    )?;
    succeeds(lab, &(repository("key") + "packages: {site-tool: present}"))?;
    pins_and_removes(lab, node, &repository("key"), "true")?;
    swaps(lab, node, &repository("key"))?;
    succeeds(lab, &(repository("key") + "packages: {libboth.x86_64: present, 'libboth:i686': 1.0}"))?;
    succeeds(lab, &(repository("key") + "packages: {libboth.x86_64: absent}"))?;
    prints(node, "rpm --query libboth", "libboth-1.0-1.i686")
}
