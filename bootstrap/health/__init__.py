"""The one judge of a node's health: gathering the evidence here, and judging it in `checks`."""
