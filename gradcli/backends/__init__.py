"""Graphs to arrays. Each back end is a `Runner`."""
