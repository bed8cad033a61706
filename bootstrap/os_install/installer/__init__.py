"""Decides what a reinstall erases and keeps, and writes the installers' answer files. No I/O."""
