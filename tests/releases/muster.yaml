version: 1
cluster: release
domain: example.org
controller: {addresses: ['127.77.0.1:27443']}
nodes:
  n[1-3]: {roles: [compute], ip_from: 10.0.0.1}
  sealed: {roles: [compute], config: {enrol: {tpm: required}}}
  retired: {roles: [compute]}
  nfs: {ip: 10.0.0.9, config: {exports: {/srv/home: {to: ['@compute']}}, disks: {/srv: {devices: [/dev/disk/by-id/virtio-data]}}}}
pools:
  burst: {names: 'b[1-4]', roles: [compute], allow_from: [127.0.0.0/8], forget_after: 36000d}
  jobs: {names: 'j[1-2]', name_from: claim, roles: [compute], allow_from: [127.0.0.0/8], forget_after: 36000d}
directory: {type: hosted, domain: ad.example.org, servers: [nfs], users: {bo: {}, cy: {}}}
secrets: {made: {generate: password}, supplied: {}}
roles:
  compute:
    enrol: {expires: never, allow_from: [127.0.0.0/8]}
    users: {ann: {uid: 2001}}
    packages: {munge: present}
    mounts: {/tmp: {type: tmpfs}}
    services: {munge: {}}
    files:
      /etc/motd: {content: "Welcome from {{ node.name }}\n"}
      /etc/secrets: {content: '{{ secret("made") }} {{ secret("supplied") }}'}
