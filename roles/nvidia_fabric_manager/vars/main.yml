---
_nvidia_fabric: "{{ nvidia_fabric_manager_wanted.resolved }}"
_nvidia_fabric_modules_file: /etc/modules-load.d/bootstrap-nvlsm.conf
