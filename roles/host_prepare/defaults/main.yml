---
time_sync: true
ntp_servers: []
host_kernel_modules: []
host_sysctls:
  fs.inotify.max_user_instances: 8192
  fs.inotify.max_user_watches: 1048576
