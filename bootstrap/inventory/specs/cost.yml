---
gpu_prices:
  type: dict
  default: {}
  description: >-
    The price of one GPU per hour, by model, such as H100=2.5,L4=0.4. A key matches every model whose name has all of
    the key's words. If several keys match, the key with the most words wins. Each pool may have its own prices.
cost_currency:
  type: str
  default: USD
  cluster_wide: true
  description: The currency that `cost` prints for gpu_prices.
cost_prometheus_username:
  cluster_wide: true
  description: The user name with which `cost` logs in to the Prometheus that `--prometheus` names.
cost_prometheus_password:
  cluster_wide: true
  no_log: true
  description: The password of cost_prometheus_username. Keep it in Ansible Vault.
