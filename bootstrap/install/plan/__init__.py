"""Decides which servers `install` may put an OS on. No I/O."""
