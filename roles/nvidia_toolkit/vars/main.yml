---
_nvidia_toolkit_files:
  config.toml: /etc/nvidia-container-runtime/config.toml
  dev-char.rules: /etc/udev/rules.d/71-bootstrap-nvidia.rules
  cdi-refresh.conf: /etc/systemd/system/nvidia-cdi-refresh.service.d/bootstrap.conf
