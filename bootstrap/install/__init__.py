"""`bootstrap install`. Start at command.py."""
