---
# The cluster's own kube-scheduler, run a second time: a profile in the first would restart the control planes.
when: settings.gpu_scheduler != "none" and facts.gpu_hosts
follows_kubernetes: true
