"""`bootstrap status`. Start at command.py."""
