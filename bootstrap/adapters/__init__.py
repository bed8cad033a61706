"""The code that talks to other systems: SSH, Ansible, BMCs and the Kubernetes API."""
