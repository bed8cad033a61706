"""InfiniBand and RoCE."""
