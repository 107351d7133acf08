//! A member of the LDAP directory whose PAM and NSS pass to Debian 13's authselect, in each state that a site may have.

use anyhow::{Result, ensure};
use muster_tests::command::Run;
use muster_tests::lab::directory::{Account, MEMBER, OUTSIDER};
use muster_tests::lab::{Container, Flavour, Guest, stage};

use crate::site;

const FILES: &str = "usr/bin/authselect usr/lib/*/libauthselect.so.* usr/share/authselect";
const SET_UP: &str = "
    mkdir -p /etc/authselect/custom /var/lib/authselect
    authselect select local with-faillock --force --nobackup
    printf '%s include password-auth\\n' auth account password session >/etc/pam.d/sshd";
/// What release 0.1.0 did, and the configuration that it left.
const FORCE: &str = "authselect select sssd with-mkhomedir --force; sed -i '/^description/d' /etc/sssd/sssd.conf";
const HARDEN: &str = "sed -i 's/pam_faildelay.so.*/pam_faildelay.so delay=7/'";

pub fn keeps_the_sites_rules(node: &Container) -> Result<()> {
    let pack = format!("cd /; tar --create {FILES} | base64");
    let files = Guest::prepare_as(Flavour::RhelLike)?.command("sh").args(["-c", &pack]).text()?;
    node.ssh().as_root("base64 --decode | tar --extract --directory /").input(&files)?.run()?;
    let after = |script: &str, selection: &str| {
        node.sudo(&format!("systemctl stop muster-agent\n{script}"))?;
        node.converge()?;
        let current = node.sudo("authselect current --raw 2>/dev/null || true")?;
        ensure!(current.trim() == selection || selection.is_empty() && current.contains("No existing"), "{current}");
        logins_work(node)
    };
    let is_hardened = || node.sudo("grep delay=7 /etc/pam.d/password-auth").map(drop);

    stage("a stock profile keeps its features", || {
        after(SET_UP, "sssd with-faillock with-mkhomedir")?;
        node.sudo("authselect select sssd --force --nobackup; grep pam_listfile /etc/pam.d/password-auth").map(drop)
    })?;
    stage("a profile of links gets sssd, and the package's files stay as they are", || {
        let script = "authselect create-profile links --base-on local --symlink-pam --symlink-nsswitch
                      authselect select custom/links with-faillock";
        after(script, "custom/links with-faillock with-mkhomedir")?;
        node.sudo("test -z \"$(grep -r pam_sss /usr/share/authselect/default/local)\"").map(drop)
    })?;
    let custom = "custom/site with-faillock with-mkhomedir";
    stage("a custom profile stays, also where it was forced out", || {
        let script = format!(
            "authselect create-profile site --base-on local; {HARDEN} /etc/authselect/custom/site/password-auth
             authselect select custom/site with-faillock; {FORCE}"
        );
        after(&script, custom)?;
        node.sudo("test ! -e /usr/share/authselect/vendor/sssd")?;
        is_hardened()
    })?;
    stage("files that are kept by hand stay, also where they were forced out", || {
        let script = format!(
            "authselect select local with-faillock; cd /etc; rm authselect/authselect.conf
             for file in nsswitch.conf pam.d/*-auth; do cp --remove-destination $(readlink -f $file) $file || true; done
             {HARDEN} pam.d/password-auth; {FORCE}"
        );
        after(&script, "")?;
        is_hardened()
    })
}

fn logins_work(node: &Container) -> Result<()> {
    node.changes_nothing()?;
    node.sudo("systemctl is-enabled sssd")?;
    node.sudo("rm -rf /home/staff/alice; faillock --reset")?;
    ensure!(site::log_in(node, &MEMBER, "pwd")? == "/home/staff/alice");
    site::is_refused(node, &OUTSIDER)?;
    site::is_refused(node, &Account { password: "wrong", ..MEMBER })?;
    node.sudo("faillock --user alice | grep RHOST").map(drop)
}
