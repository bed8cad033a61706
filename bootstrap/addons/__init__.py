"""What `cluster` installs into the cluster: the entries, and their rendering. Pure."""
