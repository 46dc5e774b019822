"""Connections, framing, limits and TLS. Nothing here knows of models."""
