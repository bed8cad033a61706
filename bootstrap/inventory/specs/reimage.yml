---
reimage_method:
  type: str
  choices: [image, pxe, command]
  description: How `reimage` reinstalls the host. By its BMC's virtual CD, by a network boot, or by reimage_command.
reimage_command:
  type: list
  elements: str
  description: >-
    The site's program and its arguments. It runs on your machine with no shell, in the inventory's folder, with the
    host's values in BOOTSTRAP_* variables.
reimage_command_installs_host_key:
  type: bool
  default: false
  description: The program gives the new OS the key in BOOTSTRAP_HOST_KEY_FILE, so no other key is accepted.
reimage_timeout:
  type: int
  default: 3600
  between: [1, 86400]
  description: Seconds from the start of a reinstall until the new OS must answer.
