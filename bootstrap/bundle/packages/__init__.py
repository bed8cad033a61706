"""Partial copies of apt repositories."""
