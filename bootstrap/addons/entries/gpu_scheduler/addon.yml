---
# Runs a second kube-scheduler. Adding a profile to the default scheduler would restart the control planes.
when: settings.gpu_scheduler != "none" and facts.gpu_hosts
follows_kubernetes: true
