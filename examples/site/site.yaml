# What both clusters have. Each can override any of it.
include: [roles/*.yaml]
cloud_config: site-init.yaml

admin:
  user: ops
  ssh_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b replace-me]

secrets:
  licence: {env: LICENCE_KEY}

vars:
  notice: ""
  resolvers: [10.0.0.2]
  open_files: 65536
  tools: {rsync: present, tmux: present}
