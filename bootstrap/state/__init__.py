"""What the probes say about the hosts and the cluster, and the checks that every command shares. No I/O."""
