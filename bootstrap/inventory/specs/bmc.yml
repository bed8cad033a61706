---
bmc_address:
  description: >-
    The host's BMC: `HOST[:PORT]` or `https://HOST[:PORT]` for Redfish, `http://HOST[:PORT]` for Redfish
    without TLS, `ipmi://HOST[:PORT]` for IPMI.
bmc_system:
  description: The id of the Redfish system, such as `System.Embedded.1`. Needed only where the BMC has several.
  pattern: '[\w.:-]+'
  needs: the last part of the system's path, such as System.Embedded.1
bmc_username:
  description: The user name for logging in to the BMC.
bmc_password:
  description: The BMC's password. Keep it in Ansible Vault.
  no_log: true
bmc_password_env:
  description: The name of the environment variable that holds the password, where `bmc_password` is not set.
bmc_ca_file:
  description: A PEM file with the CA that signed the BMC's certificate, trusted instead of the system's CAs.
bmc_fingerprint:
  description: >-
    The SHA-256 fingerprint of the BMC's certificate. If set, the certificate's CA and host name are not checked.
  pattern: '(?i)(sha-?256( fingerprint)?[:=] ?)?([0-9a-f]{2}[: ]?){32}'
  needs: a SHA-256 fingerprint of 64 hexadecimal digits, with or without colons
bmc_verify_certificate:
  description: False accepts any certificate, unless `bmc_fingerprint` pins one.
  type: bool
  default: true
bmc_serial:
  description: >-
    The serial number or UUID that the BMC must report. It confirms that the BMC belongs to the host when the host is
    unreachable and has no Node.
bmc_boot_mode:
  description: >-
    The firmware mode of a one-time boot. If unset, Redfish keeps the BMC's current mode and IPMI asks for UEFI.
  choices: [uefi, legacy]
bmc_ipmi_cipher:
  description: The IPMI cipher suite. Set it if ipmitool cannot negotiate a suite with the BMC.
  type: int
  choices: [3, 17]
bmc_timeout:
  description: Seconds to wait for a power change, for media to attach, or for a busy BMC.
  type: int
  default: 120
  between: [1, 3600]
