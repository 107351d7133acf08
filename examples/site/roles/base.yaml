roles:
  base:
    dns: {servers: "{{ vars.resolvers }}"}
    packages: "{{ vars.tools }}"
    os:
      debian:
        packages: {vim: present}
        files:
          /etc/apt/apt.conf.d/20auto-upgrades: {absent: true}
      rhel:
        packages: {vim-enhanced: present}
    files:
      /etc/motd: {source: ../templates/motd.j2}
      /etc/profile.d: {source: ../files/profile.d}
      /etc/inputrc: {block: set bell-style none}
