"""`unbatch.Engine`, which batches a model inside the user's own program, with no server."""
