---
mig_layout: []
