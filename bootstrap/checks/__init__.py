"""Judges evidence. Pure: whatever collected it, and whenever."""
