"""Graphs as formulas that a person would write.

graphs at several sizes -> `joint` -> `translate` -> `algebra` -> `render` -> `expression` -> `text`, `latex`, `python`
"""
