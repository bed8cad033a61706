"""`bootstrap init` and `bootstrap inventory`, which help to write an inventory and connect to no host."""
