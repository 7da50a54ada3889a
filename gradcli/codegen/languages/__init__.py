"""A printer for each language."""
