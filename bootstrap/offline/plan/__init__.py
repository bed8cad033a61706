"""Decisions about offline bundles. No I/O."""
