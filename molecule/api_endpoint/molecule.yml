---
ansible:
  env:
    LAB_OPTIONS: --control-plane 2 --workers 0
