"""Reads an Ansible inventory into `bootstrap.model.Inventory`. Start at `load`."""
