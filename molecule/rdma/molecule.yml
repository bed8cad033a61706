---
ansible:
  env:
    LAB_OPTIONS: --control-plane 1 --workers 1 --fabric infiniband --no-pods
