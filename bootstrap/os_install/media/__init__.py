"""Builds each host's installer image and serves it to the BMC."""
