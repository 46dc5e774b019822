"""Finds out whether a model keeps the rows of a batch apart. docs/checking.md gives the rules."""
