---
- name: Bring the hosts to where kubeadm can run
  hosts: all
  roles: [host_prepare, containerd, kubernetes_packages]
