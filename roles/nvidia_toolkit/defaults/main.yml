---
nvidia_toolkit_version: 1.20.1
nvidia_toolkit_repository: https://nvidia.github.io/libnvidia-container
nvidia_toolkit_key_fingerprints: [C95B321B61E88C1809C4F759DDCAE044F796ECB0]
