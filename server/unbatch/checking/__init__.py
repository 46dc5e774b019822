"""Finds out whether a model keeps the rows of a batch apart. docs/checking.md gives the rules.

`guard` decides when to check, and acts on the verdict. `independence` is the check itself: it runs
an `experiment` on the batches of `arrangements`, and tells a leak from `rounding` and from `noise`.
"""
