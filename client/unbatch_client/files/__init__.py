"""Input files as rows that fit a model, for `unbatch score`, `load` and `check`.

A Source knows one format. InputFile picks it, and reads it in blocks of rows.
"""
