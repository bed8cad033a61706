"""`bootstrap backup`, `restore`, `remove` and `reset`. Each has one file that lists its steps."""
