---
argument_specs:
  main:
    short_description: Starts or joins a control plane
    options:
      api_extra_sans:
        type: list
        elements: str
        description: More names and addresses for the API's certificate.
      audit_log_days:
        type: int
        description: Days to keep the audit log, of which at most 1 GB is kept.
      bootstrap_init:
        type: bool
        description: Start a new cluster on this host. Set it on one host only, and only where none exists.
      bootstrap_encrypt_secrets:
        type: bool
        description: False for an adopted cluster that stores Secrets in the clear, whose peers could not read them.
      bootstrap_adopted_patches:
        type: dict
        description: An adopted cluster's own settings. They go over the role's, and kubeadm_patches goes over them.
      bootstrap_drained:
        type: bool
        description: The node is out of service, so changed settings may restart the control plane's pods.
