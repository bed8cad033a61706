"""Taking nodes out of service and back, within a budget. Pure: the world is behind a protocol."""
