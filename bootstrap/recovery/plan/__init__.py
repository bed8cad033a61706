"""Decides what `restore`, `remove` and `reset` may do. No I/O."""
