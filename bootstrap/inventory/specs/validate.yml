---
validate_gpu_temperature:
  type: int
  default: 0
  between: [0, 120]
  description: >-
    A GPU fails at or above this temperature, in degrees Celsius. With 0, the GPU model's threshold is used and only
    warns.
validate_pcie_width:
  type: int
  default: 0
  choices: [0, 1, 2, 4, 8, 16]
  description: >-
    The PCIe lanes that each GPU must have, such as 8 in x8 slots. With 0, each GPU is compared with its peers.
validate_nvlinks:
  type: int
  default: -1
  between: [-1, 64]
  description: How many NVLinks each GPU must have active. With -1, the number comes from the GPU's model and its peers.
validate_link_errors:
  type: int
  default: -1
  between: [-1, 1000000000]
  description: >-
    A fabric port fails when one of its error counters is above this number. With -1, the thresholds for the port's link
    type are used and only warn.
validate_certificate_days:
  type: int
  default: 30
  between: [0, 3650]
  description: Warns of control-plane certificates that expire within this many days.
