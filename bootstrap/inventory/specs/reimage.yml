---
reimage_method:
  type: str
  choices: [image, pxe, command]
  description: >-
    How `install` and `reimage` put an OS on the host: from the BMC's virtual CD (image), by network boot (pxe), or by
    running reimage_command (command).
reimage_command:
  type: list
  elements: str
  description: >-
    Your reinstall program and its arguments. The program runs on your machine, without a shell, in the inventory's
    folder. BOOTSTRAP_* environment variables describe the host.
reimage_command_installs_host_key:
  type: bool
  default: false
  description: >-
    Set this if reimage_command installs the SSH host key from BOOTSTRAP_HOST_KEY_FILE on the new OS. No other host key
    is then accepted.
reimage_timeout:
  type: int
  default: 3600
  between: [1, 86400]
  description: Seconds from the start of a reinstall until the new OS must answer.
