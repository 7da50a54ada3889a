"""A printer for each notation."""
