---
# The containerd version that each distribution release ships. The planner reads this table too.
_containerd_in_distribution:
  bookworm: 1.6.20
  trixie: 1.7.24
  jammy: 2.2.1
  noble: 2.2.1
_containerd_archive_checksums:
  containerd-2.3.4-linux-amd64.tar.gz: 9d68969855fbf676cdb8ed758e420fb048d61f984f61de3e53eddfebe484d168
  containerd-2.3.4-linux-arm64.tar.gz: a985fbb7e18fc0362d31a055338f5d7b0e087a3e27f14c70d1c5965399a29f95
  containerd-2.3.7-linux-amd64.tar.gz: 09a1b669ac6d21e7e24c3c33a9805b48987ba5845e8d88f039c47013a0c0025c
  containerd-2.3.7-linux-arm64.tar.gz: e08530c6c8a23c612606da5d2832aed9bed8fc7f8c1b41df0f148a701b931d69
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
_containerd_archive_sha256: "{{ containerd_archive_sha256 or _containerd_archive_checksums.get(_containerd_archive, '') }}"
# The archive is unpacked on the same file system as /usr/local/bin, so that `mv` replaces each program in one step.
_containerd_scratch_dir: /usr/local/bin/.bootstrap-release
_containerd_extracted_paths: "{{ [_containerd_scratch_dir] | product(containerd_extracted.files) | map('join', '/') | list }}"
_containerd_binary: "/usr/{{ 'local/' if containerd_source == 'archive' else '' }}bin/containerd"
_containerd_package_sets:
  distribution:
    packages:
      containerd: "{{ _containerd_version }}"
    hint: >-
      A distribution drops its containerd when it ships the next. Set containerd_version to one that it offers,
      or set containerd_source=archive, which keeps every version.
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
_containerd_boot_cleanup: /etc/tmpfiles.d/bootstrap-cni-cache.conf
# containerd 2.1 and 2.2 deprecate these keys. A host that has them keeps them until its containerd version changes,
# because dropping them would restart containerd for nothing.
_containerd_old_keys:
  enable_cdi: true
  cni:
    bin_dir: /opt/cni/bin
# bin_dirs is set explicitly, because Debian's containerd would otherwise prefer the CNI plugins in /usr/lib/cni.
_containerd_new_keys:
  cni:
    bin_dirs: [/opt/cni/bin]
_containerd_cri:
  cni:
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
