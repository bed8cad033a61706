"""Decides which add-ons change, and what that does to each node. No I/O."""
