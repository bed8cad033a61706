"""`bootstrap upgrade`. Start at command.py."""
