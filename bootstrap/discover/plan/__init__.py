"""The decisions of `discover`. Nothing here reads a file or reaches a BMC."""
