"""`bootstrap cost`. Start at command.py."""
