---
reimage_image:
  type: str
  description: >-
    The installer for reimage_method=image: an Ubuntu live server or Debian netinst ISO, as an http(s) URL or a path. A
    relative path starts at the inventory's folder.
reimage_image_sha256:
  type: str
  description: The SHA-256 of reimage_image.
reimage_disk:
  type: str
  description: >-
    The disk to erase, by serial, WWN or name in /dev/disk/by-id. The default is the disk of the root file system.
reimage_raid1_disk:
  type: str
  description: >-
    A second disk to erase, named in the same way. With reimage_method=image, the root file system is then mirrored on
    reimage_disk and this disk.
reimage_mirror_url:
  type: str
  description: The apt mirror for the installer and the new OS. By default the distribution's own.
reimage_security_mirror_url:
  type: str
  pattern: 'none|https?://\S+'
  needs: an http:// or https:// URL, or none
  description: >-
    Where Debian gets security updates when reimage_mirror_url is set. The default is reimage_mirror_url with -security
    appended, as on public mirrors. With none, the new OS gets no security updates.
reimage_kernel_arguments:
  type: list
  elements: str
  pattern: '[\w.,:=/+@-]{1,200}'
  needs: a kernel argument of letters, digits and .,:=/+@-_ alone
  description: More kernel arguments for the installer and the new OS, such as console=ttyS0.
reimage_authorized_keys:
  type: list
  elements: str
  description: >-
    SSH public keys for the login user, in addition to the keys already on the host. Required for an unreachable host.
reimage_network:
  type: dict
  description: >-
    The new OS's network configuration. By default the host's current configuration is copied. Required for an
    unreachable host.
  options:
    macs:
      type: list
      elements: str
      description: The permanent MAC address of the NIC, or of each member of the bond.
    address:
      type: str
      description: An IPv4 address with its prefix, or dhcp.
    gateway:
      type: str
      description: The default gateway.
    nameservers:
      type: list
      elements: str
      description: The DNS servers' addresses.
    bond_mode:
      type: str
      description: With several MACs, the bond's mode, such as 802.3ad or active-backup.
    vlan:
      type: int
      description: The VLAN that the address is on, if it is tagged.
    mtu:
      type: int
      description: The MTU, 1500 if left out.
reimage_serve_address:
  type: str
  pattern: '[A-Za-z0-9][A-Za-z0-9.-]*(:\d{1,5})?'
  needs: a host name or IPv4 address with an optional :port, and no http://
  description: >-
    Where BMCs fetch the image, as ADDRESS or ADDRESS:PORT. The address belongs to the machine that runs bootstrap, or
    to reimage_serve_host. Without a port, any free port is used.
reimage_serve_http:
  type: bool
  default: false
  description: >-
    Serves this host's image over plain HTTP, for a BMC that cannot use HTTPS. Whoever can watch the BMCs' network can
    then read the image.
reimage_serve_host:
  type: str
  description: An inventory host that relays the image to BMCs that cannot reach the machine that runs bootstrap.
