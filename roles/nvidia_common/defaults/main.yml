---
nvidia_driver_version: ""
nvidia_driver_source: nvidia
nvidia_module_flavour: auto
nvidia_apt_repository: https://developer.download.nvidia.com/compute/cuda/repos
nvidia_apt_key_fingerprints:
  - EB693B3035CD5710E231E123A4B469963BF863CC
  - 02182E60104FCDC26EAE1B8597A5D4CB8793F200
gpu_count: 0
gpu_taint: false
gpus_ignored: false
