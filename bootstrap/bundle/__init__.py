"""`bootstrap bundle`: gathers all that an inventory needs. bootstrap/offline uses the result."""
