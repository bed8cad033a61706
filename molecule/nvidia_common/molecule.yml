---
ansible:
  env:
    LAB_OPTIONS: --control-plane 1 --workers 1 --gpus 1 --gpu-model v100 --no-pods
