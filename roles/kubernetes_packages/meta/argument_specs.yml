---
argument_specs:
  main:
    short_description: Installs kubeadm, kubectl and the kubelet
    options:
      kubernetes_apt_repository:
        type: str
        description: The Kubernetes package site or a mirror of it, without the core:/stable:/ part.
      kubernetes_apt_key_fingerprints:
        type: list
        elements: str
        description: The keys that may sign it. The key file is fetched anew, so an extended expiry is picked up.
