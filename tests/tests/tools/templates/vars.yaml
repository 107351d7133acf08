site: phoenix
motto: "It's 100% \"fast\", café"
path: /opt/apps/gcc-12.2.0.tar.gz
release: 23.02.7
enabled: true
cores: 96
share: 0.25
nothing: null
empty: ""
ports: [6817, 6818, 22]
text: |
  first line

  third line
partitions:
  - {name: gpu, nodes: [g1, g2], time: "2-00:00:00", default: false, gres: {gpu: 4}}
  - {name: cpu, nodes: [c1, c2, c3], time: "12:00:00", default: true}
  - {name: Debug, nodes: [c1], time: "00:30:00", default: false}
defaults: {limits: {nofile: 1024, memlock: unlimited}, paths: [/bin], zone: UTC}
overrides: {limits: {nofile: 65536}, paths: [/opt/bin], answers: ["yes", "007", "1.5", "a: b", ""]}
by_index: {10: a, 2: b}
by_name: {"10": a, "2": b}
