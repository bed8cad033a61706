"""One module per command: look, plan, apply, verify."""
