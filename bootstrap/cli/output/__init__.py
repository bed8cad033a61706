"""What the operator sees: tables, progress and JSON."""
