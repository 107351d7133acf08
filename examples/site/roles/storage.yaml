roles:
  storage:
    use: [base]
    exports:
      /srv/home: {to: ["@homes"]}

  homes:
    mounts:
      /home: {type: nfs, source: "nfs1:/srv/home"}
