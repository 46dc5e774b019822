"""The errors that only the operations raise. They are named as in TensorFlow."""

from unbatch_client.errors import UnbatchError


class AlreadyExists(UnbatchError):
    """The id is in use by another caller."""

    status = 409


class FailedPrecondition(UnbatchError):
    """A batched function did not return one row for each row it was given."""


class Unimplemented(UnbatchError):
    """The operation cannot do what was asked."""

    status = 501
