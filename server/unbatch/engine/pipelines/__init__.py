"""Serving a pipeline, which passes each request through several models."""
