# The staging cluster: a few nodes with the same roles as production.
version: 1
cluster: staging
include: [site.yaml]
controller: {addresses: [login1]}
networks: {cluster: [10.1.0.0/16]}

vars:
  notice: This cluster may be rebuilt at any time.
  # Try a package here first.
  tools: {strace: present}

nodes:
  login1: {roles: [login], ip: 10.1.0.4}
  nfs1: {roles: [storage], ip: 10.1.0.5}
  cpu[1-2]: {roles: [compute], ip_from: 10.1.1.1}
