"""The errors that a request can end in. Each carries its HTTP status."""

import reprlib


class UnbatchError(Exception):
    """The base of every error here."""

    status = 500


class InvalidArgument(UnbatchError):
    """The request doesn't fit the model. A model may raise this to give its caller a 400."""

    status = 400


class Unauthenticated(UnbatchError):
    """The API key is missing or wrong."""

    status = 401


class NotFound(UnbatchError):
    """There is no such model or route."""

    status = 404


class TooLarge(UnbatchError):
    """The request is past a size limit. Sending it again won't help."""

    status = 413


class ModelError(UnbatchError):
    """The model failed on this request."""

    status = 500


class Unavailable(UnbatchError):
    """The request was not computed, and is safe to retry."""

    status = 503


class ConnectionLost(UnbatchError):
    """The connection closed before any reply, or before a stream's end. It may have been computed."""

    status = 502


class DeadlineExceeded(UnbatchError):
    """The deadline passed before the answer was ready."""

    status = 504


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 130
_BRIEF.maxlist = _BRIEF.maxtuple = 10
_BRIEF.maxlevel = 2


def brief(value: object) -> str:
    """A caller's value, quoted and cut short, so that it is safe in a message or a log line."""
    return _BRIEF.repr(value)
