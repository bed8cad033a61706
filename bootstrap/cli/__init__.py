"""Flags in, exit codes out. Imports stay inside the commands, so that `--help` is instant."""
