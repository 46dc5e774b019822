class LoadError(Exception):
    """A model can't be served: its definition or settings are wrong, or its code failed to load."""
