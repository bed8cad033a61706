"""`bootstrap reimage`. Start at command.py."""
