"""Turns bare-metal servers into a highly available Kubernetes GPU cluster."""
