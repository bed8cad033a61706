"""`bootstrap validate` and `collect`. Start at command.py."""
