"""GPU spend and waste: what to ask Prometheus, and what its answers add up to."""
