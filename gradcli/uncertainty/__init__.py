"""Carrying the inputs' standard errors to the outputs."""
