---
argument_specs:
  main:
    short_description: Installs Helm
    options:
      helm_version:
        type: str
        description: The exact version of Helm, 4.0.0 or later. Any but the default needs helm_sha256.
      helm_repository:
        type: str
        description: The folder that holds helm-vVERSION-linux-ARCH.tar.gz.
      helm_sha256:
        type: str
        description: That archive's checksum. The default version's is built in.
