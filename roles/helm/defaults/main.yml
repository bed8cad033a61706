---
helm_version: 4.2.0
helm_repository: https://get.helm.sh
helm_sha256: ""
