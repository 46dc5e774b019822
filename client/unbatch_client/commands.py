"""What `unbatch load`, `score` and `check` share."""

import argparse
import ssl
from pathlib import Path

from unbatch_client.client import Client
from unbatch_client.errors import UnbatchError

PASSED, FAILED, COULD_NOT_RUN, INTERRUPTED = 0, 1, 2, 130  # exit codes
STANDARD_OUTPUT = Path("-")


def add_access_arguments(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--api-key", metavar="KEY", help="default: $UNBATCH_API_KEY, which other users can't see")
    add("--ca-file", metavar="FILE", type=Path, help="certificates to trust, for a private authority")


def add_charset_argument(parser: argparse._ActionsContainer) -> None:
    text = "the encoding of a text file, such as cp1252 (default: UTF-8, or UTF-16 with a byte-order mark)"
    parser.add_argument("--charset", metavar="NAME", type=_charset, help=text)


def trusting(ca_file: Path | None) -> ssl.SSLContext | None:
    """TLS settings that trust the certificates of --ca-file, if it was given."""
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else None
    except OSError as error:
        raise ValueError(f"--ca-file {ca_file} can't be read as PEM certificates: {error}.") from None


def takes_binary(client: Client) -> bool:
    try:
        return "binary_tensor_data" in (client.server_metadata().get("extensions") or [])
    except UnbatchError:
        return False  # a gateway may pass on only a model's own routes


def _charset(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, UnicodeError):
        raise argparse.ArgumentTypeError(f"{name!r} is not the name of a text encoding") from None
    return name
