---
gpu_prices:
  type: dict
  default: {}
  description: >-
    What one GPU costs an hour, by model, such as H100=2.5,L4=0.4. A name fits the models that have all of its
    words, and the name with the most words wins. Pools may differ.
cost_currency:
  type: str
  default: USD
  cluster_wide: true
  description: What `cost` calls the unit of gpu_prices.
cost_prometheus_username:
  cluster_wide: true
  description: The user that `cost` logs in as, at the Prometheus that `--prometheus` names.
cost_prometheus_password:
  cluster_wide: true
  no_log: true
  description: That user's password. Keep it in vault.
