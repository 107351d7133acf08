//! A node is sent what has changed and no more, and only what is its own.

use std::fs;

use anyhow::Result;
use muster_proto::v1::{node_client::NodeClient, *};
use muster_tests::{
    sandbox::{Cluster, Fault, Proxy, RawNode, assert_has, block_on},
    swarm::{Addresses, LARGE_FILE_BYTES, Site},
};
use tonic::Code;

const SMALL_CHANGE: usize = 4096;

fn behind_proxy(site: Site) -> Result<(Cluster, Proxy)> {
    let mut cluster = Cluster::blank()?;
    let proxy = Proxy::before(&mut cluster)?;
    Site::write_files(&cluster)?;
    cluster.apply(&site.inventory(&cluster)?)?;
    Ok((cluster, proxy))
}

#[test]
fn a_node_that_is_added_enrols_or_is_revoked_costs_another_at_most_4_kib() -> Result<()> {
    for (count, addresses) in [(4, Addresses::Contiguous), (600, Addresses::Scattered), (600, Addresses::Undeclared)] {
        let site = Site { all_have_large_file: false, ..Site::new(count, addresses) };
        let (cluster, proxy) = behind_proxy(site)?;
        let (_daemon, machine, new) = (cluster.serve()?, cluster.machine("cpu1")?, format!("cpu{}", count - 1));
        let _agent = machine.start()?;
        let bytes_until = |is_listed: bool, has_address: bool| {
            cluster.wait("cpu1")?;
            assert_eq!(machine.read("/etc/slurm/slurm.conf")?.contains(&format!("NodeName={new} ")), is_listed);
            assert_eq!(machine.read("/etc/hosts")?.contains(&format!(" {new}\n")), has_address);
            anyhow::Ok(proxy.take_bytes_down())
        };
        assert!(bytes_until(false, false)? > SMALL_CHANGE);

        cluster.apply(&site.grown().inventory(&cluster)?)?;
        let added = bytes_until(true, addresses != Addresses::Undeclared)?;
        let mut late = RawNode::new(&cluster, &new)?;
        late.settings.controllers = vec![cluster.address.to_string().parse()?];
        block_on(async {
            late.enrol().await?;
            late.open().await?.update().await.map(drop)
        })?;
        let enrolled = bytes_until(true, true)?;
        cluster.ok(&format!("revoke {new}"))?;
        let sent = [added, enrolled, bytes_until(false, false)?];
        assert!(sent.iter().all(|bytes| *bytes <= SMALL_CHANGE), "{sent:?} bytes with {count} nodes, {addresses:?}");
    }
    Ok(())
}

#[test]
fn a_large_file_is_sent_and_stored_once_and_a_change_in_it_costs_little() -> Result<()> {
    let site = Site::new(4, Addresses::Contiguous);
    let (cluster, proxy) = behind_proxy(site)?;
    let (daemon, machine) = (cluster.serve()?, cluster.machine("cpu1")?);
    let agent = machine.start()?;
    let bytes_until_it_has = |path: &str| {
        cluster.wait("cpu1")?;
        assert!(fs::read(machine.path(path))? == fs::read(cluster.path("tool.bin"))?, "{path} differs");
        anyhow::Ok(proxy.take_bytes_down())
    };
    assert!(bytes_until_it_has("/opt/tool.bin")? > LARGE_FILE_BYTES);

    let edited = Site { edition: 2, ..site }.inventory(&cluster)?;
    let moved = edited.replace("/opt/tool.bin: {", "/opt/moved.bin: {mode: '0755', ");
    for (inventory, path) in [(&edited, "/opt/tool.bin"), (&moved, "/opt/moved.bin")] {
        cluster.apply(inventory)?;
        assert!(bytes_until_it_has(path)? <= SMALL_CHANGE);
    }
    cluster.ok("backup all.age")?;
    assert!(cluster.path("all.age").metadata()?.len() < LARGE_FILE_BYTES as u64 * 11 / 10);

    let mut bytes = fs::read(cluster.path("tool.bin"))?;
    bytes.insert(LARGE_FILE_BYTES / 2, 0);
    fs::write(cluster.path("tool.bin"), bytes)?;
    cluster.apply(&moved)?;
    assert!(bytes_until_it_has("/opt/moved.bin")? <= SMALL_CHANGE);

    // With both ends restarted and a change in between, only the node's disk says what it holds.
    drop((agent, daemon));
    cluster.apply(&moved.replace("edition: 2", "edition: 3"))?;
    let (daemon, agent) = (cluster.serve()?, machine.start()?);
    assert!(bytes_until_it_has("/opt/moved.bin")? <= 3 * SMALL_CHANGE);
    assert_has(&machine.read("/etc/motd")?, "Edition 3");

    drop((agent, daemon));
    fs::remove_file(machine.path("/opt/moved.bin"))?;
    let _agent = machine.start()?;
    let wanted = fs::read(cluster.path("tool.bin"))?;
    muster_tests::sandbox::until("it is back", || {
        Ok(fs::read(machine.path("/opt/moved.bin")).is_ok_and(|it| it == wanted))
    })
}

#[test]
fn a_transfer_that_keeps_being_cut_goes_on_from_the_last_whole_file() -> Result<()> {
    let mut cluster = Cluster::blank()?;
    let (proxy, mut files) = (Proxy::before(&mut cluster)?, String::new());
    for number in 0..4 {
        let mut noise = vec![0; 200_000];
        fastrand::Rng::with_seed(number).fill(&mut noise);
        fs::write(cluster.path(number.to_string()), noise)?;
        files += &format!("/f{number}: {{source: '{number}'}}, ");
    }
    cluster.apply(&format!("nodes: {{n1: {{config: {{files: {{{files}}}}}}}}}"))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    proxy.set(Fault::CutAfter(500_000));
    machine.converge()?;
    assert_eq!(fs::read(machine.path("/f3"))?, fs::read(cluster.path("3"))?);
    Ok(())
}

#[test]
fn a_file_of_12_mib_of_control_characters_arrives() -> Result<()> {
    let cluster = Cluster::blank()?;
    let text = "\x1b".repeat(12 << 20);
    fs::write(cluster.path("escapes"), &text)?;
    cluster.apply("nodes: {n1: {config: {files: {/f: {source: escapes}}}}}")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    assert!(machine.read("/f")? == text);
    Ok(())
}

#[test]
fn parts_go_only_to_the_node_that_they_were_announced_to_and_stop_at_its_revocation() -> Result<()> {
    let site = Site { all_have_large_file: false, ..Site::new(4, Addresses::Contiguous) };
    let (cluster, _proxy) = behind_proxy(site)?;
    let _daemon = cluster.serve()?;
    block_on(async {
        let (mut owner, mut other) = (RawNode::new(&cluster, "login1")?, RawNode::new(&cluster, "cpu1")?);
        let mut stranger = NodeClient::new(other.connect().await?.0);
        owner.enrol().await?;
        other.enrol().await?;
        let (mut owners, mut others) = (owner.open().await?, other.open().await?);
        assert!(owners.update_as_sent().await?.parts_to_fetch > 0);
        others.update().await?;
        let ask = FetchPartsRequest {};
        assert_eq!(others.client.fetch_parts(ask).await.unwrap_err().code(), Code::NotFound);
        assert_eq!(stranger.fetch_parts(ask).await.unwrap_err().code(), Code::Unauthenticated);

        // It is heard while it reads nothing.
        let mut chunks = owners.client.fetch_parts(ask).await?.into_inner();
        owners.report(Report::default()).await?;
        cluster.ok("revoke login1")?;
        owners.end().await;
        let mut bytes = 0;
        while let Some(chunk) = chunks.message().await? {
            bytes += chunk.data.len();
        }
        assert!(bytes < LARGE_FILE_BYTES / 2, "{bytes} bytes were on their way");
        Ok(())
    })
}

#[test]
fn an_agent_of_the_first_release_is_sent_no_spec_and_status_says_why() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {}}")?;
    let _daemon = cluster.serve()?;
    block_on(async {
        let mut node = RawNode::new(&cluster, "n1")?;
        node.enrol().await?;
        let mut session = node.say_hello(Hello { generation: 1, ..Hello::default() }).await?;
        assert_eq!(session.update_as_sent().await?, Update { generation: 1, ..Update::default() });
        let steps = vec![StepReport { state: StepState::Ok.into(), ..StepReport::default() }];
        session.report(Report { generation: 1, steps, ..Report::default() }).await?;
        assert_eq!(cluster.node("n1")?["state"], "converging");
        assert_has(&cluster.ok("show n1")?, "`muster upgrade-agents n1`");
        Ok(())
    })
}

#[test]
fn a_request_to_upgrade_names_the_nodes_for_which_there_is_no_agent() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {}}")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    let _agent = machine.start()?;
    cluster.wait("n1")?;
    let notes = cluster.json("upgrade-agents @all")?["notes"].to_string();
    assert_has(&notes, "has no agent for their architecture: n1\"");
    Ok(())
}

#[test]
fn a_plan_for_one_more_node_shows_its_line_and_its_address_once_for_each_role() -> Result<()> {
    let site = Site { all_have_large_file: false, ..Site::new(600, Addresses::Scattered) };
    let (cluster, _proxy) = behind_proxy(site)?;
    cluster.write(&site.grown().inventory(&cluster)?)?;
    let users = cluster.path("site/users.yaml");
    fs::write(&users, fs::read_to_string(&users)?.replace("user7: {", "user7: {sudo: true, "))?;
    let plan = cluster.ok("plan muster.yaml")?;
    let headings: Vec<_> = plan.lines().filter(|line| line.starts_with("change ")).collect();
    assert_eq!(headings, ["change cpu[1-598]", "change head1", "change login1"]);
    for change in ["+NodeName=cpu599 ", "~ firewall ssh from: adds 127.", "~ users user7 sudo: false -> true"] {
        assert_eq!(plan.matches(change).count(), if change.contains("ssh") { 2 } else { 3 }, "{change}\n{plan}");
    }
    assert!(plan.len() < 4000, "{plan}");
    Ok(())
}

#[test]
fn a_plan_says_first_whose_address_changes_and_shows_a_long_diff_once_and_in_part() -> Result<()> {
    let site = Site { all_have_large_file: false, ..Site::new(600, Addresses::Contiguous) };
    let (cluster, _proxy) = behind_proxy(site)?;
    cluster.write(&site.inventory(&cluster)?.replace("CPUs=96", "CPUs=64"))?;
    let nodes = cluster.path("site/nodes.yaml");
    fs::write(&nodes, fs::read_to_string(&nodes)?.replace("cpu[1-598]", "'cpu[1-9,11-598]'"))?;
    let plan = cluster.ok("plan muster.yaml")?;
    assert!(plan.starts_with("remove cpu10\n\ngive another address to cpu[11-598]\n"), "{plan}");
    assert!(plan.contains(" more lines") && plan.contains("as above") && plan.lines().count() < 300, "{plan}");
    Ok(())
}

#[test]
fn a_long_report_arrives_whole_and_one_that_unpacks_beyond_the_limit_is_refused() -> Result<()> {
    let cluster = Cluster::new("nodes: {'n[1-2]': {config: {users: {'u[1-900]': {uid_from: 5000}}}}}")?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    assert!(cluster.node("n1")?["steps"].as_array().unwrap().len() > 900);
    block_on(async {
        let mut node = RawNode::new(&cluster, "n2")?;
        node.enrol().await?;
        let mut session = node.open().await?;
        let report = Report { error: "x".repeat(2 * muster_proto::MAX_REPORT_BYTES), ..Report::default() };
        let data = muster_proto::compression::compress(&prost::Message::encode_to_vec(&report), &[])?;
        session.send(agent_message::Body::ReportPiece(ReportPiece { data, continues: false }))?;
        assert_has(&session.end().await.to_string(), "too large");
        Ok(())
    })
}
