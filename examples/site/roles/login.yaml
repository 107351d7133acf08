roles:
  login:
    use: [base, homes]
    packages: {clustershell: present}
    files:
      /etc/clustershell/groups.d/site.yaml: {source: ../templates/groups.yaml.j2}
