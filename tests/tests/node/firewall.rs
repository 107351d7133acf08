//! Rules between roles, as nodes come and go.

use anyhow::Result;
use muster_tests::lab::{Lab, Machine, stage};

use crate::site::{self, N1, N2, N3, prints};

fn inventory(ports: &str) -> String {
    // Only the server's address is declared, so the others' have to be learned.
    format!(
        "nodes: {{n1: {{roles: [server], ip: {}}}, n2: {{roles: [client]}}, n3: {{roles: [other]}}}}
roles:
  client:
  other:
  server:
    firewall:
      ssh: {{ports: [22], from: [10.77.0.1]}}
      web: {{ports: [{ports}], protocol: both, from: ['@client']}}
    files:
      /etc/systemd/system/web.service: {{content: \"[Service]\\nExecStart=python3 -m http.server -d /run/lock 8000\\n[Install]\\nWantedBy=multi-user.target\\n\"}}
    services: {{web: running}}
",
        N1.address
    )
}

fn web_is(lab: &Lab, state: &str, from: &'static Machine) -> Result<()> {
    // curl's 28 is a time-out, which a server that is merely down would not cause.
    let expected = if state == "open" { 0 } else { 28 };
    let script = format!("status=0; curl -s -m 2 {}:8000 || status=$?; test $status = {expected}", N1.address);
    lab.container(from).wait_until(&format!("the port is {state}"), &script).map(drop)
}

#[test]
#[ignore = "needs the lab: run make test as root"]
fn a_port_is_open_to_one_role_and_closed_to_another() -> Result<()> {
    Lab::test_without_domain(|lab| {
        let server = &lab.container(&N1);
        stage("the rule follows learned addresses", || {
            site::open(lab, &inventory("8000"), &[&N1, &N2, &N3])?;
            web_is(lab, "open", &N2)?;
            web_is(lab, "closed", &N3)?;
            server.changes_nothing()
        })?;
        stage("drift is repaired, and another table is left alone", || {
            server.sudo("nft add table inet theirs; nft add rule inet muster input tcp dport 8000 accept")?;
            server.wait_until(
                "the rule is gone",
                "nft list table inet muster | awk '/^[[:space:]]*tcp dport 8000/ {exit 1}'",
            )?;
            web_is(lab, "closed", &N3)?;
            server.sudo("nft list table inet theirs").map(drop)
        })?;
        stage("both tables come back unasked after a flush", || {
            server.sudo("nft flush ruleset")?;
            server.wait_until("they are back", "nft list table inet muster; nft list table inet muster_metadata")?;
            web_is(lab, "closed", &N3)
        })?;
        stage("the rules outlast a flush and a reboot, with no agent", || {
            server
                .sudo("systemctl disable --now muster-agent; systemctl enable nftables; systemctl restart nftables")?;
            server.wait_until("the table is back", "nft list table inet muster")?;
            server.reboot()?;
            web_is(lab, "open", &N2)?;
            web_is(lab, "closed", &N3)?;
            server.sudo("systemctl enable --now muster-agent").map(drop)
        })?;
        stage("a revoked node is shut out", || {
            lab.controller().text(&["revoke", N2.name])?;
            web_is(lab, "closed", &N2)?;
            let revoked = lab.container(&N2);
            revoked.wait_until("it knows", "(muster-agent status || true) | grep ^revoked")?;
            revoked.reboot()?;
            revoked.wait_until(
                "it holds back",
                "(muster-agent status || true) | grep 'revoked node does not turn ready'",
            )?;
            prints(&revoked, "systemctl is-active muster-ready.target || true", "inactive")
        })?;
        stage("rules that would cut the controller off are undone", || cut_off(lab))
    })
}

fn cut_off(lab: &Lab) -> Result<()> {
    let server = &lab.container(&N1);
    site::apply(lab, &inventory("8000").replace("ip: 10.77.0.31", "ip: 10.77.0.31, config: {firewall: null}"))?;
    site::wait(lab)?;
    web_is(lab, "open", &N3)?;
    // Replies that are not tracked cannot be told from strangers' packets.
    server.sudo(
        "nft 'table inet theirs { chain raw { type filter hook prerouting priority -300; tcp sport 7443 notrack; }; }'",
    )?;
    site::apply(lab, &inventory("8000-8001"))?;
    lab.controller().until_reported(N1.name, &["firewall rules: failed", "controller cannot be reached", "undone"])?;
    prints(
        server,
        "nft list tables | grep -cx 'table inet muster' || true; ls /etc/muster/*.nft",
        "0 /etc/muster/metadata.nft",
    )
}
