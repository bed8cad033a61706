"""Pure functions from an inventory and its probes to a plan."""
