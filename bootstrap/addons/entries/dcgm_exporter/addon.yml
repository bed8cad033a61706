---
when: settings.monitoring and facts.gpu_hosts
namespace: monitoring
chart: dcgm-exporter
repository: https://nvidia.github.io/dcgm-exporter/helm-charts
version: 4.8.2
# For the CRD of its ServiceMonitor, and for the driver where the Operator owns it.
after: [monitoring, gpu-operator]
foreign_images: [dcgm-exporter]
# The alerts and the dashboard depend on the labels that these give.
fixed_values: [fullnameOverride, serviceMonitor.honorLabels]
rolls_back: true
