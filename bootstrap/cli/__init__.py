"""Parses the flags and sets the exit code. Each command imports its code itself, to keep `--help` fast."""
