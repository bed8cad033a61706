---
os_kernel: ""
os_packages: {}
