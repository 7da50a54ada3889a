"""Derivatives of any order, from an expression or from Python."""
