"""Decides what `upgrade` does to each node. No I/O."""
