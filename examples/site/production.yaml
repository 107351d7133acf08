# The production cluster. Its nodes reach the internet only through a proxy.
version: 1
cluster: production
include: [site.yaml]
controller: {addresses: [login1]}
networks: {cluster: [10.2.0.0/16]}

vars:
  resolvers: [10.2.0.2, 10.2.0.3]

nodes:
  login[1-2]: {roles: [login], ip_from: 10.2.0.4}
  nfs1: {roles: [storage], ip: 10.2.0.10}
  cpu[001-200]: {roles: [compute], ip_from: 10.2.1.1}
  gpu[01-16]: {roles: [gpu], ip_from: 10.2.2.1}

roles:
  base:
    proxy: {url: "http://proxy.example.org:3128", except: [.example.org]}
