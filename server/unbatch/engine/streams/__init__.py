"""Serving a streaming model, which answers each request with a chunk at every step."""
