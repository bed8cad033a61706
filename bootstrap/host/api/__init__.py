"""Requests to the Kubernetes API. They run on a control plane, so the admin key never leaves that host."""
