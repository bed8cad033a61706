"""`bootstrap cluster`. Start at command.py. `reimage` and `restore` join hosts with this code too."""
