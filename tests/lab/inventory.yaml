# The lab's cluster. Both nodes join the domain, and each mounts from both. files1 is like Ubuntu, and login1 like RHEL.
# The harness fills in ADMIN_KEY, and puts ca.pem beside its copy of this file.
version: 1
cluster: lab
domain: lab.test

controller:
  addresses: [10.77.0.1]

vars:
  greeting: Welcome

admin:
  user: labadmin
  ssh_keys: ["ADMIN_KEY"]

nodes:
  files1: {roles: [member, storage], ip: 10.77.0.11}
  login1: {roles: [member, login], ip: 10.77.0.12}

secrets:
  join_password: {}
  shared_key: {generate: password}

directory:
  type: active-directory
  domain: lab.test
  servers: [dc1.lab.test]
  ou: OU=Nodes,DC=lab,DC=test
  account: {user: joiner, secret: join_password}
  id_mapping: true
  home: /home/%u
  ca_file: ca.pem
  sssd_options:                    # sssd's defaults are too short for an emulated CPU
    krb5_auth_timeout: "60"
    ldap_network_timeout: "30"
    ldap_opt_timeout: "60"
    ldap_search_timeout: "30"

roles:
  all:
    dns: {servers: [10.77.0.1], search: [lab.test]}
    time: {servers: [dc1.lab.test]}
    files:
      /etc/motd: {content: "{{ vars.greeting }} to {{ node.fqdn }}\n"}

  member:
    ssh: {password_login: true}
    directory: {login_groups: [Lab Users]}
    mounts:
      /home: {type: nfs, source: "files1:/srv/home"}
      /shared: {type: nfs, source: "login1:/srv/shared"}

  storage:
    exports:
      /srv/home: {to: ["@member"], homes: true}
    mounts:
      /tmp: {type: bind, source: /srv/tmp}
    files:
      /srv/tmp: {directory: true, mode: "1777"}

  login:
    users:
      kim: {uid: 1000, home: /data/kim}
      lee: {uid: 1001, home: /data/guests/lee}
    packages: {hello: present}
    kernel:
      modules: {dummy: {options: numdummies=2}, nbd: blocked}
      sysctl: {vm.swappiness: 7}
    firewall:
      ssh: {ports: [22], from: [10.77.0.1]}
      cluster: {ports: [2049, 6817-6819], from: ["@member"]}
    exports:
      /srv/shared: {to: ["@member"]}
    files:
      /srv/shared: {directory: true, group: lab users, mode: "2775"}
      /etc/shared.key: {secret: shared_key, mode: "0400"}
      /etc/ssh/sshd_config.d/10-site.conf: {content: "MaxAuthTries 5\n"}
