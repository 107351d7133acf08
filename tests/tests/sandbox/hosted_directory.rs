//! The controller's side of a hosted directory: ids, passwords, what each node is sent, and who may make the domain.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use muster_proto::v1::{node_client::NodeClient, *};
use muster_tests::{
    command::Run,
    sandbox::{Cluster, RawNode, assert_has, block_on},
};
use serde_json::{Value, json};

fn inventory(users: &str) -> String {
    format!(
        "nodes: {{'dc[1-3]': {{ip_from: 127.0.1.1}}, n1: {{ip: 127.0.0.1, roles: [member]}}}}
directory: {{type: hosted, domain: ad.d.org, servers: [dc1, dc2], groups: {{class: {{}}}}, users: {{{users}}}}}
roles: {{all: {{enrol: {{allow_from: [anywhere]}}}}, member: {{directory: {{login_groups: [class]}}}}}}"
    )
}

const CLASS: &str = "'student[01-30]': {groups: [class]}, ann: {groups: [class]}";

fn user(cluster: &Cluster, name: &str) -> Result<Value> {
    let list = cluster.json("user list")?;
    Ok(list["users"].as_array().into_iter().flatten().find(|user| user["name"] == name).cloned().unwrap_or_default())
}

async fn enrolled(cluster: &Cluster, name: &str) -> Result<RawNode> {
    let mut node = RawNode::new(cluster, name)?;
    node.enrol().await.map(|_| node)
}

async fn claim(node: &RawNode, founding: &str) -> Result<DomainGrant> {
    let claim = DomainClaim { domain: "ad.d.org".into(), founding: founding.into(), wants_certificate: false };
    Ok(NodeClient::new(node.connect().await?.0).claim_domain(claim).await?.into_inner())
}

#[test]
fn users_keep_their_ids_and_passwords_through_every_change() -> Result<()> {
    let cluster = Cluster::new(&inventory(CLASS))?;
    assert_eq!(
        user(&cluster, "ann")?,
        json!({"name": "ann", "uid": 60031, "groups": ["class"], "state": "active", "expires": null})
    );
    let all = cluster.ok("user password student[01-30] ann")?;
    let passwords: BTreeSet<_> = all.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
    let first = cluster.ok("user password ann")?;
    assert!(passwords.len() == 31 && passwords.contains(first.trim()), "{all}");

    cluster.ok("user lock student[01-02]")?;
    cluster.ok("user unlock student02")?;
    cluster.apply(&inventory("bo: {expires: 2020-01-01}, 'student[01-30]': {}"))?;
    let states =
        ["student01", "student02", "ann", "bo"].map(|name| user(&cluster, name).map(|user| user["state"].clone()).ok());
    assert_eq!(json!(states), json!(["locked", "active", "removed", "expired"]));
    assert_eq!(user(&cluster, "bo")?["uid"], 60033);
    assert_has(&cluster.exits(2, "user password ann")?, "has been removed");
    assert_has(&cluster.exits(2, "user lock student03 studnet04")?, "did you mean `student04`?");
    assert_eq!(user(&cluster, "student03")?["state"], "active");

    assert_has(&cluster.exits(0, "rollback 1")?, "from before their removal: ann");
    assert_eq!(
        (user(&cluster, "ann")?["uid"].clone(), cluster.ok("user password ann")?),
        (json!(60031), first.clone())
    );
    let reset = cluster.ok("user password ann --reset")?;
    assert!(reset != first && reset == cluster.ok("user password ann")?);
    let shown = cluster.ok("events")? + &cluster.ok("spec dc1")?;
    assert!(shown.contains("user-reset") && shown.contains("60031") && !shown.contains(reset.trim()));

    let refused = cluster.apply(&inventory("cy: {uid: 60031}")).unwrap_err().to_string();
    assert_has(&refused, "cy would get the uid 60031, which was ann's");
    Ok(())
}

#[test]
fn one_user_more_than_5000_sends_a_member_no_part_and_a_server_little() -> Result<()> {
    const MANY: &str = "'u[0001-5000]': {groups: [class]}";
    let cluster = Cluster::new(&inventory(MANY))?;
    let _daemon = cluster.serve()?;
    block_on(async {
        let (member, server) = (enrolled(&cluster, "n1").await?, enrolled(&cluster, "dc1").await?);
        let (mut of_member, mut of_server) = (member.open().await?, server.open().await?);
        let given = of_member.update().await?;
        assert!(given.assignment.as_ref().is_some_and(|it| it.secrets.is_empty() && !it.spec.contains("u0001")));
        assert_has(&given.waits[0].reason, "waits for the directory");
        of_server.update().await?;

        cluster.apply(&inventory(&format!("{MANY}, ann: {{groups: [class]}}")))?;
        let update = of_member.update_as_sent().await?;
        assert_eq!(
            (update.parts.len(), update.parts_to_fetch, update.assignment_digest),
            (0, 0, given.assignment_digest)
        );
        let update = of_server.update_as_sent().await?;
        let bytes: usize = update.parts.iter().map(|part| part.data.len()).sum();
        assert!(update.parts_to_fetch == 0 && (1..1000).contains(&bytes), "{bytes}");

        let names = UserNames { names: vec!["ann".into()] };
        let ask = async |node: &RawNode| {
            anyhow::Ok(NodeClient::new(node.connect().await?.0).get_first_passwords(names.clone()).await?)
        };
        assert_eq!(ask(&server).await?.get_ref().users[0].password, cluster.ok("user password ann")?.trim());
        assert_has(&ask(&member).await.unwrap_err().to_string(), "n1 is not a server");
        assert_has(&claim(&member, "").await.unwrap_err().to_string(), "n1 is not a server");
        Ok(())
    })
}

#[test]
fn a_lock_reaches_the_servers_before_the_command_returns() -> Result<()> {
    let cluster = Cluster::new(&inventory(CLASS).replace("'dc[1-3]': {ip_from: 127.0.1.1}", "'dc[1-3]': {}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("dc1")?);
    let agent = machine.start()?;
    cluster.wait("dc1")?;
    assert_eq!(cluster.json("user lock ann")?, json!({"users": "ann", "notes": []}));
    cluster.wait("dc1")?;
    drop(agent);
    assert_has(&cluster.json("user unlock ann")?["notes"].to_string(), "not yet confirmed by dc1");
    assert_has(&cluster.ok("status dc1")?, "has yet to take a change of the directory's users");
    Ok(())
}

#[test]
fn no_second_domain_is_made_while_an_enrolled_machine_may_have_the_first() -> Result<()> {
    let cluster = Cluster::new(&inventory(CLASS))?;
    let _daemon = cluster.serve()?;
    block_on(async {
        let (dc1, dc2) = (enrolled(&cluster, "dc1").await?, enrolled(&cluster, "dc2").await?);
        let first = claim(&dc1, "").await?;
        for node in [&dc1, &dc2] {
            assert_eq!(claim(node, &first.founding).await?.task(), DomainTask::Keep);
        }
        for (old, new, why) in [
            ("[dc1, dc2]", "[dc3]", "only dc[1-2] has"),
            ("[dc1, dc2]", "[dc1]", "dc1 is offline"),
            ("ad.d.org", "ad.e.org", "`domain` would change"),
        ] {
            assert_has(&cluster.apply(&inventory(CLASS).replace(old, new)).unwrap_err().to_string(), why);
        }

        cluster.ok("reset dc1")?;
        let rebuilt = enrolled(&cluster, "dc1").await?;
        let waits = claim(&rebuilt, "").await?;
        assert_eq!((waits.task(), waits.servers), (DomainTask::Wait, vec!["dc2".into()]));
        cluster.ok("reset dc2")?;
        let second = claim(&rebuilt, "").await?;
        assert_eq!((second.task(), &second.identity), (DomainTask::Found, &first.identity));
        assert!(second.admin_password != first.admin_password && claim(&dc2, &first.founding).await.is_err());
        Ok(())
    })
}

#[test]
fn a_backup_brings_back_ids_locks_and_first_passwords() -> Result<()> {
    let cluster = Cluster::new(&inventory("gone: {}"))?;
    cluster.apply(&inventory(CLASS))?;
    cluster.ok("user lock student01")?;
    cluster.ok("user password ann --reset")?;
    let known = || {
        anyhow::Ok((cluster.json("user list")?, cluster.ok("user password ann student02")?, cluster.json("spec dc1")?))
    };
    let with_passphrase = |line| cluster.command(line)?.env("MUSTER_BACKUP_PASSPHRASE", "correct horse battery").run();
    let before = known()?;
    with_passphrase("backup cluster.age")?;
    fs::remove_dir_all(cluster.path("state"))?;
    with_passphrase("restore cluster.age")?;
    cluster.apply(&inventory(CLASS))?;
    assert_eq!(known()?, before);
    assert_eq!(user(&cluster, "ann")?["uid"], 60033);
    Ok(())
}
