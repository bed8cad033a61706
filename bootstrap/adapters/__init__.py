"""The outside world: SSH, Ansible and the Kubernetes API."""
