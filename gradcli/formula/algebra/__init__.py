"""Index notation, and its simplification."""
