"""The checks of the cluster as a whole. No I/O."""
