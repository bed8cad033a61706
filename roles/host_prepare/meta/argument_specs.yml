---
argument_specs:
  main:
    short_description: Makes the operating system fit for a kubelet
    options:
      time_sync:
        type: bool
        description: Keeps the clock in sync, with the time service that the host has or else systemd-timesyncd.
      ntp_servers:
        type: list
        elements: str
        description: Time servers for chrony or systemd-timesyncd. Empty keeps the distribution's.
      host_kernel_modules:
        type: list
        elements: str
        description: Modules to load at boot, besides overlay and br_netfilter.
      host_sysctls:
        type: dict
        description: Kernel settings, besides the forwarding and bridge ones that Kubernetes needs.
