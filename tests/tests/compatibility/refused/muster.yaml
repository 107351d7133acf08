# Release 0.1.0 accepted all of this. Each line that is marked is refused today. The nodes are those of its record.
version: 1
cluster: release
domain: example.org
controller: {addresses: ['127.77.0.1:27443']}
admin:
  user: ops
  ssh_keys: ['no-pyt ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b']  # refused
vars: {d: }
secrets: {made: {generate: password}, supplied: {}}
directory:
  type: active-directory
  domain: corp  # refused
  servers: [localhost]
  account: {user: join, secret: supplied}
  id_mapping: true
  sssd_options: {ldap_tls_reqcert: never}  # refused
pools:
  burst: {names: 'b[1-4]', allow_from: [127.0.0.0/8], forget_after: 36000d}
nodes:
  n1:
    ip: 10.0.0.1
    config:
      enrol: {allow_from: [127.0.0.0/8]}
      files:
        /etc/null: {content: "a{{ vars.d }}b"}  # refused
        /etc/latin: {source: latin.txt}  # refused
        /etc/key: {source: key.pem}  # refused
        /etc/inline: {content: "-----BEGIN PRIVATE KEY-----\nbm90IGEga2V5LCBub3QgYSBrZXksIG5vdCBhIGtleSwgbm90\n"}  # refused
        /etc/sudoers.d/site.conf: {content: "# empty\n"}  # refused
        /opt/tool: {source: tool}
  n2:
    ip: 10.0.0.2
    config:
      directory: {login_groups: [staff]}
      files: {/opt/setup: {content: "true\n"}}
      hooks: {setup: {run: [/opt/setup]}}  # refused
      mounts: {/home: {type: nfs, source: 'nsf:/srv/home'}}  # refused
  n3: {ip: 10.0.0.3}
  nfs:
    ip: 10.0.0.9
    config:
      firewall: {ssh: {ports: [22], from: [anywhere]}}
      exports:
        /srv/home: {to: ['@all']}  # refused
        /etc: {to: [127.0.0.1]}  # refused
      disks:
        /a: {devices: /dev/disk/by-id/virtio-data}
        /b: {devices: /dev/disk/by-id/virtio-*}  # refused
