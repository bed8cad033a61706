"""The host as a Kubernetes node: containerd, kubeadm, etcd and the control plane's pods."""
