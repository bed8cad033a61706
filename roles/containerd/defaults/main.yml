---
containerd_source: distribution
containerd_docker_repository: https://download.docker.com/linux
containerd_archive_repository: https://github.com/containerd/containerd/releases/download
containerd_archive_sha256: ""
containerd_cri_options: {}
registry_mirrors: []
