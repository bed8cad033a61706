---
other_variables:
  type: list
  elements: str
  default: []
  description: >-
    Variables of other tools, by name or by a pattern such as `slurm_*`. They are neither reported as ignored nor
    taken for misspelt settings.
