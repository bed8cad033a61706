---
# The planner reads this table as well.
_containerd_in_distribution:
  bookworm: 1.6.20
  trixie: 1.7.24
  jammy: 2.2.1
  noble: 2.2.1
_pause_tags:
  "1.33": "3.10"
  "1.34": 3.10.1
  "1.35": 3.10.1
  "1.36": 3.10.2
  "1.37": 3.10.2
  "1.38": 3.10.2

_containerd_version: "{{ containerd_version or _containerd_in_distribution[bootstrap_platform.codename] }}"
_containerd_pause_image: "{{ image_repository }}/pause:{{ _pause_tags[_kubernetes_minor] }}"
_containerd_archive_url: "{{ containerd_archive_repository }}/v{{ _containerd_version }}/{{ _containerd_archive }}"
_containerd_archive: "containerd-{{ _containerd_version }}-linux-{{ bootstrap_platform.arch }}.tar.gz"
_containerd_binary: "/usr/{{ 'local/' if containerd_source == 'archive' else '' }}bin/containerd"
_containerd_package_sets:
  distribution:
    packages:
      containerd: "{{ _containerd_version }}"
  docker:
    sources:
      - name: docker
        uri: "{{ containerd_docker_repository }}/{{ bootstrap_platform.os }}"
        suite: "{{ bootstrap_platform.codename }}"
        components: stable
        key_url: "{{ containerd_docker_repository }}/{{ bootstrap_platform.os }}/gpg"
        fingerprints: "{{ containerd_docker_key_fingerprints }}"
    packages:
      containerd.io: "{{ _containerd_version }}"
  archive:
    packages:
      runc: ""

_containerd_config_files:
  config.toml.j2: /etc/containerd/config.toml
  drop-in.conf.j2: /etc/systemd/system/containerd.service.d/bootstrap.conf
  environment.j2: /etc/containerd/environment
_containerd_hosts_dir: /etc/containerd/certs.d
_containerd_cri:
  enable_cdi: true
  cni:
    bin_dir: /opt/cni/bin
    conf_dir: /etc/cni/net.d
  containerd:
    default_runtime_name: runc
    runtimes:
      runc:
        runtime_type: io.containerd.runc.v2
_containerd_nvidia:
  containerd:
    runtimes:
      nvidia:
        runtime_type: io.containerd.runc.v2
        options:
          BinaryName: /usr/bin/nvidia-container-runtime
