---
# Upstream publishes no chart for this plugin, only a DaemonSet to copy.
when: settings.rdma_device_plugin
version: v1.5.3
foreign_images: [k8s-rdma-shared-dev-plugin]
