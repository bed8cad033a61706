---
_kubernetes_repository: "{{ kubernetes_apt_repository.rstrip('/') }}/core:/stable:/v{{ _kubernetes_minor }}/deb/"
_kubelet_config_files:
  kubelet.env.j2: /etc/default/kubelet
  kubelet-config.j2: /etc/kubernetes/kubelet.conf.d/50-bootstrap.conf
  drop-in.conf.j2: /etc/systemd/system/kubelet.service.d/20-bootstrap.conf
