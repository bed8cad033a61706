"""A cluster of containers on this host, with stand-ins for what the internet would serve."""
