---
_nvidia_driver_is_ours: "{{ nvidia_driver_source != 'preinstalled' }}"
_nvidia_blacklist: /etc/modprobe.d/bootstrap-nvidia.conf
_nvidia_persistence_drop_in: /etc/systemd/system/nvidia-persistenced.service.d/bootstrap.conf
_nvidia_driver_files:
  blacklist.conf: "{{ _nvidia_blacklist }}"
  modules.conf: /etc/modules-load.d/bootstrap-nvidia.conf
  persistenced.conf: "{{ _nvidia_persistence_drop_in }}"
  unattended-upgrades: /etc/apt/apt.conf.d/52bootstrap-nvidia
