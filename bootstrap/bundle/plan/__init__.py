"""Decisions about what goes into a bundle. No I/O."""
