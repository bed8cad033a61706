# Lets mypy follow the modules in roles/ into bootstrap/host. The rest of Ansible has no types.
