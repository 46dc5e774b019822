"""The client libraries that `make bench-client` compares, and the callers that drive them."""
