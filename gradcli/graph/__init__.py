"""Immutable, interned graphs of array operations, and the loops that walk them."""
