---
validate_gpu_temperature:
  type: int
  default: 0
  between: [0, 120]
  description: A GPU that is this hot, in degrees Celsius, fails. With 0 its model's threshold gives a warning.
validate_pcie_width:
  type: int
  default: 0
  choices: [0, 1, 2, 4, 8, 16]
  description: The PCIe lanes that each GPU must have, such as 8 where the slots have no more. With 0 its peers decide.
validate_nvlinks:
  type: int
  default: -1
  between: [-1, 64]
  description: The NVLinks that each GPU must have active. With -1 its model and its peers decide.
validate_link_errors:
  type: int
  default: -1
  between: [-1, 1000000000]
  description: >-
    A fabric port fails when one of its error counters is above this. With -1 its link type's thresholds give
    a warning.
validate_certificate_days:
  type: int
  default: 30
  between: [0, 3650]
  description: Warns of control-plane certificates that end within this many days.
