"""The error that ends the command with a message instead of a traceback."""


class LoadError(Exception):
    """The test can't be run as asked."""


class NeedsRealInputs(LoadError):
    """The model can't be tested with random values."""
