"""Mocks of hardware, the kernel's modules and NVIDIA's programs.

This package is copied to /usr/lib/lab on every lab host and runs there: standard library only,
relative imports, and nothing slow to import.
"""
