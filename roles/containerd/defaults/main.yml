---
containerd_version: ""
containerd_source: distribution
containerd_docker_repository: https://download.docker.com/linux
containerd_docker_key_fingerprints: [9DC858229FC7DD38854AE2D88D81803C0EBFCD88]
containerd_archive_repository: https://github.com/containerd/containerd/releases/download
containerd_archive_sha256: ""
containerd_cri_options: {}
registry_mirrors: []

bootstrap_gpu: "{{ nvidia_driver_version | default('') is truthy }}"
