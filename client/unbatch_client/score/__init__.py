"""`unbatch score`: runs every row of a file through a served model, and writes the answers in order.

cli → an InputFile's blocks → scorer (several blocks in flight) → formats → output (with checkpoints)
"""
