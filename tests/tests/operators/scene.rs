//! A cluster with the usual failures. Its nodes speak the protocol by hand, so that every time and word is fixed.

use anyhow::Result;
use muster_proto::v1::{Facts, Gpu, Os, Report, StepReport, StepState, Timeline, agent_message};
use muster_tests::sandbox::{Cluster, Process, RawNode, RawSession};

const INVENTORY: &str = r#"
nodes:
  nfs[1-2]: {roles: [storage]}
  login1: {}
  cpu[0001-4990]: {roles: [compute]}
  gpu[1-4]: {roles: [compute]}
  far1: {ip: 192.0.2.1}
  old1: {}
  twin1: {}
roles: {storage: , compute: }"#;

pub struct Scene {
    pub cluster: Cluster,
    sessions: Vec<RawSession>,
    _daemon: Process,
}

pub fn item(subject: &str, state: StepState, detail: &str, (began, done_ms): (u64, Option<u64>)) -> StepReport {
    let (name, item) = subject.split_once(' ').unwrap_or((subject, ""));
    let (name, item, detail) = (name.into(), item.into(), detail.into());
    StepReport { name, item, state: state.into(), detail, began_ms: Some(began), done_ms, ..StepReport::default() }
}

fn report(last: StepReport) -> Report {
    let timeline =
        Timeline { uptime_at_start_ms: Some(21_000), connected_ms: Some(400), ready_ms: last.done_ms, sent_ms: 60_000 };
    let steps = vec![
        item("hostname", StepState::Ok, "", (450, Some(480))),
        item("ssh", StepState::Ok, "", (450, Some(2100))),
        item("packages munge", StepState::Ok, "", (900, Some(14_000))),
        item("packages slurmd", StepState::Ok, "", (900, Some(18_500))),
        last,
    ];
    Report { generation: 1, steps, timeline: Some(timeline), ..Report::default() }
}

fn facts(name: &str) -> Facts {
    let gpus = match name {
        "gpu3" => 3,
        _ if name.starts_with("gpu") => 4,
        _ => 0,
    };
    Facts {
        os: Some(Os { id: "debian".into(), version: "12".into(), name: "Debian 12".into() }),
        kernel: if name == "cpu0004" { "6.1.0-9" } else { "6.1.0-18" }.into(),
        arch: "x86_64".into(),
        cpus: 8,
        memory_bytes: (32 << 30) + name.len() as u64 * 4096,
        gpus: vec![Gpu { model: "H100".into(), ..Gpu::default() }; gpus],
        agent_version: "1.0.0".into(),
        ..Facts::default()
    }
}

impl Scene {
    pub async fn set() -> Result<Self> {
        let cluster = Cluster::new(INVENTORY)?;
        let mut scene = Self { _daemon: cluster.serve()?, cluster, sessions: Vec::new() };
        let failed = |subject, detail| item(subject, StepState::Failed, detail, (18_600, None));
        let done = || item("mounts /home", StepState::Ok, "", (18_600, Some(19_400)));
        let waiting = |server: &str| StepReport {
            waits_for: format!("{server}.test.internal"),
            ..item(
                "mounts /home",
                StepState::Waiting,
                &format!("{server} has not exported /srv/home yet"),
                (18_600, None),
            )
        };
        let no_disk = failed("disks /srv/home", "no disk matches /dev/disk/azure/scsi1/lun0");
        let mut stories = vec![
            ("nfs1", vec![no_disk]),
            ("login1", vec![failed("directory", "clock: this node is 6m ahead of dc1"), done()]),
        ];
        for (names, last) in [
            ("cpu0001 cpu0002 cpu0003 cpu0004", waiting("nfs1")),
            ("cpu0005", waiting("nfs2")),
            ("gpu1 gpu2 gpu4", done()),
            ("gpu3", failed("expect", "GPUs: 3 of 4")),
        ] {
            stories.extend(names.split(' ').map(|name| (name, vec![last.clone()])));
        }
        // Each of these changes what the other nodes must have, so they come before any report.
        scene.cluster.ok("revoke old1")?;
        let mut nodes = Vec::new();
        for name in ["twin1"].into_iter().chain(stories.iter().map(|(name, _)| *name)) {
            let mut node = RawNode::new(&scene.cluster, name)?;
            node.enrol().await?;
            nodes.push(node);
        }
        for name in ["far1", "twin1"] {
            assert!(RawNode::new(&scene.cluster, name)?.enrol().await.is_err());
        }
        // A node's first update waits until its own address is known, and by then those of earlier ones are too.
        for (node, (name, last_steps)) in nodes.iter().rev().zip(stories.into_iter().rev()) {
            scene.join(node, name, last_steps).await?;
        }
        Ok(scene)
    }

    async fn join(&mut self, node: &RawNode, name: &str, last_steps: Vec<StepReport>) -> Result<()> {
        let mut session = node.open().await?;
        let revision = session.update().await?.revision;
        session.send(agent_message::Body::Facts(facts(name)))?;
        for last in last_steps {
            session.report(Report { revision, ..report(last) }).await?;
        }
        self.sessions.push(session);
        Ok(())
    }
}
