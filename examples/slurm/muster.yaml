# A Slurm cluster on Debian or Ubuntu, whose users come from Active Directory. README.md says how to launch it.
version: 1
cluster: slurm
domain: hpc.example.org

networks:
  cluster: [10.0.0.0/16]
  campus: [198.51.100.0/24]

controller:
  addresses: [head1]
  allow_from: [cluster]

admin:
  user: hpcadmin
  jump: head1
  ssh_keys:
    - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b replace-me

vars:
  node_size: CPUs=1 RealMemory=256     # what `slurmd -C` prints on a compute node, or less

nodes:
  head1: {roles: [head], ip: 10.0.0.4, public_ip: 203.0.113.10}
  login1: {roles: [member, login], ip: 10.0.0.10, public_ip: 203.0.113.11}
  cpu[1-2]: {roles: [member, compute], ip_from: 10.0.1.1}

secrets:
  munge_key: {generate: bytes, length: 1024}
  join_password: {}                    # muster secret set join_password

directory:
  type: active-directory
  domain: corp.example.org
  ou: OU=HPC,DC=corp,DC=example,DC=org
  account: {user: svc-join, secret: join_password}
  id_mapping: true
  home: /home/%u

roles:
  all:
    dns: {servers: [10.0.0.2]}
    directory: {login_groups: [HPC Admins], sudo_groups: [HPC Admins]}
    packages: {munge: present, slurm-client: present}
    files:
      /etc/munge/munge.key: {secret: munge_key, owner: munge, mode: "0400"}
      /etc/slurm/slurm.conf: {source: slurm.conf}
    services:
      munge: {restart_on: [/etc/munge/munge.key]}
    firewall:
      ssh: {ports: [22], from: ["@head", "@login"]}

  head:
    packages: {slurmctld: present}
    drain: {alone: true}
    services:
      slurmctld: {restart_on: [/etc/slurm/slurm.conf], after: [services.munge]}
    exports:
      /srv/home: {to: ["@member"], homes: true}
    firewall:
      ssh: {from: [campus]}
      nfs: {ports: [2049], from: ["@member"]}
      slurmctld: {ports: [6817], from: ["@member"]}

  member:
    directory: {login_groups: [HPC Users, HPC Admins]}
    mounts:
      /home: {type: nfs, source: "head1:/srv/home"}
    firewall:
      jobs: {ports: [1024-65535], from: ["@all"]}      # slurmd, srun and MPI

  login:
    ssh: {password_login: true}
    firewall:
      ssh: {from: [campus, "@head"]}

  compute:
    ssh: {trust_hosts: ["@login", "@compute"]}
    packages: {slurmd: present}
    kernel:
      limits:
        "*": {memlock: unlimited}
    checks:
      home: {run: [stat, /home/.]}
    files:
      /usr/local/sbin/slurm-drain: {source: slurm-drain, mode: "0755"}
    # `muster patch` and `muster reboot` wait for the node's jobs.
    drain: {run: [slurm-drain, drain], undo: [slurm-drain, undo], timeout: 2d}
    services:
      # No job lands on a node before its users and their homes are there.
      slurmd: {restart_on: [/etc/slurm/slurm.conf], after: ready}
    firewall:
      ssh: {from: ["@all"]}
