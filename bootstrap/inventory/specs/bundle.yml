---
offline_bundle:
  type: str
  cluster_wide: true
  description: >-
    The folder that `bootstrap bundle` wrote. Hosts then download everything from that bundle. A relative path starts
    at the inventory's folder. See [Air-gapped sites](air-gap.md).
bundle_os:
  type: list
  elements: str
  pattern: debian1[23]|ubuntu2[24]\.04
  needs: debian12, debian13, ubuntu22.04 or ubuntu24.04
  description: >-
    The operating systems that the host has or will have, such as debian13 or ubuntu24.04. The OS of reimage_image is
    always included.
bundle_arch:
  type: str
  choices: [amd64, arm64]
  default: amd64
  description: The host's architecture, for the systems in bundle_os.
bundle_kernels:
  type: list
  elements: str
  pattern: '\d[\w.+-]*'
  needs: a kernel release, as `uname -r` prints it
  description: >-
    The kernels, besides os_kernel, for which the host may have to build a driver. If none is named, the bundle gets the
    headers of the distribution's current kernel.
bundle_packages:
  type: list
  elements: str
  pattern: '[a-z0-9][a-z0-9+.-]+(=\d[\w.+~:-]*)?'
  needs: a package's name, or NAME=VERSION
  description: More packages to put in the bundle, such as those that site_roles install.
bundle_images:
  type: list
  elements: str
  cluster_wide: true
  pattern: '[A-Za-z0-9][\w./:@-]*'
  needs: an image, such as docker.io/library/busybox:1.37
  description: More container images to put in the bundle, such as those of your workloads.
bundle_kept_apt_sources:
  type: list
  elements: str
  pattern: '[\w.-]+\.(list|sources)'
  needs: the name of a file in /etc/apt/sources.list.d, or sources.list
  description: >-
    The host's apt source files that stay in use with offline_bundle, for repositories inside the air gap. All others
    are disabled.
