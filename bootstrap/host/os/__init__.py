"""The operating system: kernel, network, disks, processes and systemd units."""
