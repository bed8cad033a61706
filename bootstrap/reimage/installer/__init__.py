"""What a reinstall erases and carries over, and the answers that tell an installer so. Pure."""
