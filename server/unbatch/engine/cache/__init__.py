"""The response cache, which answers a repeated request without running the model."""
