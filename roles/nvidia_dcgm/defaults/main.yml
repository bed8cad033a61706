---
nvidia_dcgm_version: ""
