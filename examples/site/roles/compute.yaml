roles:
  compute:
    use: [base, homes]
    ssh: {trust_hosts: ["@login", "@compute"]}
    kernel:
      limits:
        "*": {memlock: unlimited, nofile: "{{ vars.open_files }}"}
    files:
      /etc/solver/licence: {secret: licence}

  gpu:
    use: [compute]
    expect: {gpus: 4}
    kernel: {modules: {nouveau: blocked}}
