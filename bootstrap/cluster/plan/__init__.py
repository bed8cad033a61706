"""Turns an inventory and its probes into a plan, or into the reasons to refuse. No I/O."""
