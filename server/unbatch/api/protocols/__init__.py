"""Each protocol's way from bytes to requests, and from outputs to bytes. Nothing here does I/O."""
