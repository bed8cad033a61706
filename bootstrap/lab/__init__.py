"""A test cluster of containers or virtual machines on this machine, with local mirrors instead of the internet."""
