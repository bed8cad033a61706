"""Puts an OS on one server, for `install` and `reimage`. Start at attempt.py."""
