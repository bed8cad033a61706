"""Decides which hosts `reimage` may erase. No I/O."""
