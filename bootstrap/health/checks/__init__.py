"""Turns evidence into verdicts. No I/O."""
