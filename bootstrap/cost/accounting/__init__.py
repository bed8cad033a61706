"""Turns metrics into the cost report. No I/O."""
