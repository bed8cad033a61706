"""NVIDIA GPUs and their driver."""
