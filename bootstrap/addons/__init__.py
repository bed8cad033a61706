"""The add-ons that `cluster` installs into Kubernetes: their definitions, rendering, planning and installation."""
