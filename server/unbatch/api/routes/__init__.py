"""Every route but inference: metadata, health, metrics and docs. Only this package imports FastAPI."""
