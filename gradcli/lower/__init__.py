"""A syntax tree to a graph."""
