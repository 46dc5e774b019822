"""Batch and Unbatch for a model's signature: requests into one batch, and its outputs back out."""
