//! What the controller does in Active Directory, for nodes that only ask.

use std::thread;

use anyhow::{Context, Result, ensure};
use muster_tests::command::{Run, eventually};
use muster_tests::lab::directory::{self, Account, JOINER, samba_tool};
use muster_tests::lab::{Lab, stage};
use muster_tests::sandbox::RawNode;

use crate::site::{self, DOMAIN, OU, PATIENCE};

const CROWD: usize = 200;
const TLS: &str = "servers: [dc1.lab.test], ca_file: ca.pem";
/// The lab's CA is not among the machine's roots.
const KERBEROS: &str = "servers: [dc1.lab.test]";

fn inventory(settings: &str, nodes: &str) -> String {
    let member = "{config: {directory: {login_groups: [everyone]}}}";
    format!("directory: {{{DOMAIN}, id_mapping: true, {settings}}}\nnodes: {{'{nodes}': {member}, outside: {{}}}}")
}

fn attribute(lab: &Lab, kind: &str, name: &str, attribute: &str) -> Result<String> {
    let shown = samba_tool(lab, &[kind, "show", name, "--attributes", attribute]).text()?;
    Ok(shown.lines().find_map(|line| line.strip_prefix(&format!("{attribute}: "))).unwrap_or_default().to_owned())
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn the_controller_manages_accounts_with_care() -> Result<()> {
    Lab::test(|lab| {
        samba_tool(lab, &["domain", "passwordsettings", "set", "--account-lockout-threshold=3"]).run()?;
        samba_tool(lab, &["computer", "add", "taken", "--computerou=OU=Nodes"]).run()?;
        site::open(lab, &inventory(TLS, "taken"))?;
        let taken = site::enrol(lab, "taken")?;
        site::is_denied(lab, &site::enrol(lab, "outside")?, "no role of outside joins")?;

        for (way, settings) in [("tls", TLS), ("kerberos", KERBEROS)] {
            let apply = |ou: &str, set: &str| {
                site::apply(lab, &inventory(&format!("{settings}, {ou}"), &format!("taken,{way}[{set}]")))
            };
            apply("ou: 'CN=Users,DC=lab,DC=test'", "1-2")?;
            let nodes = [site::enrol(lab, &format!("{way}1"))?, site::enrol(lab, &format!("{way}2"))?];
            stage(&format!("{way}: missing rights and a missing OU are named"), || {
                site::is_denied(lab, &nodes[0], "rights: joiner may not")?;
                apply("ou: 'OU=Typo,DC=lab,DC=test'", "1-2")?;
                site::is_denied(lab, &nodes[0], "OU=Typo,DC=lab,DC=test does not exist")?;
                apply(OU, "1-2")
            })?;
            stage(&format!("{way}: a wrong password is tried once"), || wrong_password(lab, &nodes))?;
            stage(&format!("{way}: a lockout and an expired password are named, and end by themselves"), || {
                passing_refusals(lab, &nodes[0])
            })?;
            stage(&format!("{way}: a foreign account is left alone"), || {
                let before = attribute(lab, "computer", "taken", "uSNChanged")?;
                site::is_denied(lab, &taken, "exists and is not this node's")?;
                ensure!(!before.is_empty() && attribute(lab, "computer", "taken", "uSNChanged")? == before);
                Ok(())
            })?;
            stage(&format!("{way}: a revoked and a removed node lose their accounts"), || {
                cleanup(lab, way, &nodes, || apply(OU, "1"))
            })?;
        }
        stage("a server that cannot be used is explained", || unusable_servers(lab, &taken))?;
        stage("a DNS name that the domain will not validate is named, with its cure", || unvalidated_name(lab))?;
        stage("hundreds join at once, a few at a time", || crowd(lab))
    })
}

fn wrong_password(lab: &Lab, nodes: &[RawNode; 2]) -> Result<()> {
    directory::check_password(lab, &JOINER)?;
    lab.controller().set_secret("join_password", "not-the-password")?;
    let is_denied = |node| site::is_denied(lab, node, "password: the directory refused that of joiner");
    thread::scope(|scope| {
        let attempts: Vec<_> = nodes.iter().cycle().take(6).map(|node| scope.spawn(move || is_denied(node))).collect();
        attempts.into_iter().try_for_each(|attempt| attempt.join().expect("no attempt panics"))
    })?;
    lab.controller().stop()?;
    lab.controller().serve()?;
    is_denied(&nodes[0])?;
    let count = attribute(lab, "user", JOINER.name, "badPwdCount")?;
    ensure!(count == "1", "the domain saw {count} wrong passwords");
    lab.controller().set_secret("join_password", JOINER.password)?;
    site::ticket(lab, &nodes[0]).map(drop)
}

fn passing_refusals(lab: &Lab, node: &RawNode) -> Result<()> {
    for _ in 0..3 {
        ensure!(directory::check_password(lab, &Account { password: "someone's-guess", ..JOINER }).is_err());
    }
    site::is_denied(lab, node, "joiner is locked or disabled")?;
    samba_tool(lab, &["user", "unlock", JOINER.name]).run()?;
    site::ticket(lab, node)?;
    let last_set = |value| {
        let change = format!("changetype: modify\nreplace: pwdLastSet\npwdLastSet: {value}\n");
        directory::modify(lab, &format!("dn: CN=joiner,CN=Users,DC=lab,DC=test\n{change}"))
    };
    last_set(0)?;
    site::is_denied(lab, node, "that of joiner has expired")?;
    last_set(-1)?;
    site::ticket(lab, node).map(drop)
}

/// Samba validates the name when it is changed. A hardened Windows does so when the account is made, too.
fn unvalidated_name(lab: &Lab) -> Result<()> {
    let name = "a-name-too-long-for-netbios";
    site::apply(lab, &inventory(&format!("{TLS}, {OU}"), &format!("taken,{name}")))?;
    let node = site::enrol(lab, name)?;
    site::ticket(lab, &node)?;
    let listed = samba_tool(lab, &["computer", "list", "--full-dn"]).text()?;
    let dn = listed.lines().find(|dn| dn.starts_with("CN=A-NAME")).context("find the account")?;
    directory::modify(
        lab,
        &format!("dn: {dn}\nchangetype: modify\nreplace: dNSHostName\ndNSHostName: old.lab.test\n"),
    )?;
    site::is_denied(lab, &node, "Let joiner write dNSHostName and servicePrincipalName")?;
    directory::let_joiner_write_computers(lab)?;
    site::ticket(lab, &node).map(drop)
}

fn cleanup(lab: &Lab, way: &str, nodes: &[RawNode; 2], remove_second: impl Fn() -> Result<()>) -> Result<()> {
    let [revoked, removed] = [1, 2].map(|number| format!("{way}{number}"));
    let opens = |name: &str, password: &str| {
        let account = Account { name: format!("{name}$").leak(), password: password.to_owned().leak() };
        directory::check_password(lab, &account).is_ok()
    };
    let tickets = [site::ticket(lab, &nodes[0])?, site::ticket(lab, &nodes[1])?];
    lab.controller().text(&["revoke", &revoked])?;
    let is_disabled = |name: &str| {
        eventually("the account is disabled", PATIENCE, || {
            ensure!(attribute(lab, "computer", name, "userAccountControl")? == "4098");
            Ok(())
        })
    };
    is_disabled(&revoked)?;
    ensure!(!opens(&revoked, &tickets[0].one_time_password), "the revoked node's password still works");
    ensure!(opens(&removed, &tickets[1].one_time_password), "the other node's password does not work");
    ensure!(site::ask_to_join(lab, &nodes[0]).is_ok_and(|answer| answer.is_err()), "a revoked node got a ticket");
    remove_second()?;
    is_disabled(&removed)?;

    lab.controller().text(&["reset", &revoked])?;
    let ticket = site::ticket(lab, &site::enrol(lab, &revoked)?)?;
    ensure!(opens(&revoked, &ticket.one_time_password), "the account of a node that was reset stays shut");
    Ok(())
}

fn unusable_servers(lab: &Lab, node: &RawNode) -> Result<()> {
    directory::add_record(lab, "dc0", [10, 77, 0, 9].into())?;
    directory::add_record(lab, "alias", [10, 77, 0, 1].into())?;
    for (server, cause) in [
        ("nowhere", "DNS: the controller cannot resolve nowhere.lab.test"),
        ("dc0", "reachability: the controller cannot reach dc0.lab.test on port 636"),
        ("alias", "TLS: the handshake with alias.lab.test failed"),
    ] {
        site::apply(lab, &inventory(&format!("servers: [{server}.lab.test], ca_file: ca.pem"), "taken"))?;
        site::is_denied(lab, node, cause)?;
    }
    Ok(())
}

/// The first server is dead. If each join waited for it, they would not all end within a raw node's patience.
fn crowd(lab: &Lab) -> Result<()> {
    let settings = format!("{OU}, servers: [dc0.lab.test, dc1.lab.test], ca_file: ca.pem");
    site::apply(lab, &inventory(&settings, &format!("n[1-{CROWD}]")))?;
    lab.controller().command(&["user-data", "--out"])?.arg(lab.path("user-data")).run()?;
    let mut nodes = Vec::new();
    for number in 1..=CROWD {
        nodes.push(site::enrol_with(lab, &std::fs::read_to_string(lab.path(format!("user-data/n{number}.yaml")))?)?);
    }
    let peak = thread::scope(|scope| {
        let joins: Vec<_> = nodes.iter().map(|node| scope.spawn(|| site::ticket(lab, node))).collect();
        let mut peak = 0;
        while !joins.iter().all(|join| join.is_finished()) {
            let sockets =
                lab.network().command("ss").args(["-Htn", "state", "established", "dport", "=", ":636"]).text()?;
            peak = peak.max(sockets.lines().count());
            thread::sleep(std::time::Duration::from_millis(200));
        }
        joins.into_iter().try_for_each(|join| join.join().expect("no join panics").map(drop)).map(|()| peak)
    })?;
    // Eight at once, and some that are still closing.
    ensure!((1..=12).contains(&peak), "the domain controller had {peak} connections at once");
    let listed = samba_tool(lab, &["computer", "list"]).text()?;
    let made = listed.lines().filter(|name| name.starts_with('N')).count();
    ensure!(made == CROWD, "{made} accounts were made");
    Ok(())
}
