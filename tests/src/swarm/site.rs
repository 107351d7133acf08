//! A Slurm cluster as sites really describe one: its configuration lists its nodes, and it ships a large file.

use std::{
    fmt::Write,
    fs,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::Bootstrap;

use crate::sandbox::Cluster;

pub const LARGE_FILE_BYTES: usize = 10_000_000;
const USERS: u64 = 200;

const SLURM_CONF: &str = "ClusterName={{ cluster.name }}
SlurmctldHost={{ roles.head[0].name }}
{% for node in roles.compute -%}
NodeName={{ node.name }} {{ vars.node_size }}
{% endfor -%}
PartitionName=main Nodes=ALL Default=YES State=UP
";

const ROLES: &str = r#"
secrets: {munge_key: {generate: bytes, length: 1024}}
roles:
  member:
    packages: {munge: present, slurm-client: present}
  head:
    use: [member]
    exports:
      /srv/home: {to: ["@login", "@compute"]}
      /srv/apps: {to: ["@compute"], read_only: true}
    firewall:
      nfs: {ports: [2049], from: ["@login", "@compute"]}
      slurmctld: {ports: [6817], from: ["@all"]}
  login:
    use: [member]
    mounts: {/home: {type: nfs, source: "head1:/srv/home"}}
    firewall: {ssh: {from: [anywhere]}}
  compute:
    use: [member]
    ssh: {trust_hosts: ["@login", "@compute"]}
    mounts:
      /home: {type: nfs, source: "head1:/srv/home"}
      /apps: {type: nfs, source: "head1:/srv/apps"}
    packages: {slurmd: present}
    services: {slurmd: {restart_on: [/etc/slurm/slurm.conf]}}
    firewall: {mpi: {ports: [1024-65535], from: ["@compute"]}}
  all:
    enrol: {allow_from: [127.0.0.0/8]}
    files:
      /etc/munge/munge.key: {secret: munge_key}
      /etc/slurm/slurm.conf: {source: ../slurm.conf}
      /etc/motd: {content: "{{ node.fqdn }} has the roles {{ node.roles | join(', ') }}. Edition {{ vars.edition }}.\n"}
    firewall:
      ssh: {ports: [22], from: ["@all"]}
      slurmd: {ports: [6818], from: ["@head", "@login"]}
"#;

const MAIN: &str = "include: [site/*.yaml]\nroles: {large: {files: {/opt/tool.bin: {source: tool.bin}}}}\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Addresses {
    Contiguous,
    /// No two are neighbours, as when a cloud hands them out.
    Scattered,
    /// Scattered too, and learned as the nodes call.
    Undeclared,
}

#[derive(Debug, Clone, Copy)]
pub struct Site {
    /// `cpu1` and so on. Beside them are `head1` and `login1`.
    pub compute: usize,
    pub addresses: Addresses,
    /// Otherwise only `login1` has it.
    pub all_have_large_file: bool,
    /// Each node's own file shows it.
    pub edition: u32,
}

/// In `127.128.0.0/9`, and odd.
fn scattered(number: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x7f80_0001 + (number as u32).wrapping_mul(2_654_435_761) % (1 << 22) * 2)
}

fn ssh_key(number: u64) -> String {
    let mut key = [0; 32];
    fastrand::Rng::with_seed(number).fill(&mut key);
    BASE64_STANDARD.encode([&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &key].concat())
}

impl Site {
    pub fn new(nodes: usize, addresses: Addresses) -> Self {
        Self { compute: nodes - 2, addresses, all_have_large_file: true, edition: 1 }
    }

    pub fn grown(self) -> Self {
        Self { compute: self.compute + 1, ..self }
    }

    /// Writes the included file that lists the nodes. Returns the main file's body, for `Cluster::write`.
    pub fn inventory(&self, cluster: &Cluster) -> Result<String> {
        let Self { compute, edition, .. } = self;
        let roles = if self.all_have_large_file { "[compute, large]" } else { "[compute]" };
        let mut text = String::from("nodes:\n");
        text += "  head1: {roles: [head], ip: 10.0.0.1}\n  login1: {roles: [login, large], ip: 10.0.0.2}\n";
        let _ = match self.addresses {
            Addresses::Contiguous => writeln!(text, "  cpu[1-{compute}]: {{roles: {roles}, ip_from: 10.1.0.1}}"),
            Addresses::Scattered => (1..=*compute)
                .try_for_each(|number| writeln!(text, "  cpu{number}: {{roles: {roles}, ip: {}}}", scattered(number))),
            Addresses::Undeclared => writeln!(text, "  cpu[1-{compute}]: {{roles: {roles}}}"),
        };
        fs::write(cluster.path("site/nodes.yaml"), text)?;
        Ok(format!("{MAIN}vars: {{edition: {edition}, node_size: CPUs=96 RealMemory=380000}}\n"))
    }

    /// The files that are the same for every size.
    pub fn write_files(cluster: &Cluster) -> Result<()> {
        let user = |n| format!("      user{n}: {{uid: {}, ssh_keys: [ssh-ed25519 {}]}}\n", 2000 + n, ssh_key(n));
        let users: String = (1..=USERS).map(user).collect();
        fs::create_dir_all(cluster.path("site"))?;
        fs::write(cluster.path("site/users.yaml"), format!("roles:\n  all:\n    users:\n{users}"))?;
        fs::write(cluster.path("site/roles.yaml"), ROLES)?;
        let mut large = vec![0; LARGE_FILE_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut large);
        fs::write(cluster.path("tool.bin"), large)?;
        Ok(fs::write(cluster.path("slurm.conf"), SLURM_CONF)?)
    }

    /// Makes a node with no declared address dial an address of its own. With the route that `tests/bench/scale` adds,
    /// it then calls from there.
    pub fn place(&self, settings: &str) -> Result<String> {
        let mut settings: Bootstrap = serde_json::from_str(settings)?;
        let number = settings.name.as_str().strip_prefix("cpu").and_then(|digits| digits.parse().ok());
        if let Some(number) = number.filter(|_| self.addresses == Addresses::Undeclared) {
            let address = SocketAddr::from((scattered(number), settings.controllers[0].port));
            settings.controllers = vec![address.to_string().parse()?];
        }
        Ok(serde_json::to_string(&settings)?)
    }
}
