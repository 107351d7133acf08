#cloud-config
timezone: Etc/UTC
growpart: {mode: auto, devices: [/]}
