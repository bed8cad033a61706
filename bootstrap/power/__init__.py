"""`bootstrap power`. Start at command.py."""
