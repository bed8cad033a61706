"""`bootstrap plan`. Start at command.py."""
