"""Reads a multipart/form-data body into its named parts."""

import logging
from collections import defaultdict
from collections.abc import Iterator

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, MultipartState, parse_options_header

from unbatch.api.protocols.codec import check_quick
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Buffer, Decoder

_CHUNK_BYTES = 2**16
# The parser passes over a part's contents at once, but steps through what lies between them in Python.
_STEP_COST = 8  # in bytes of JSON that could be read in the same time
_STEPS_PER_BOUNDARY = 100

_silent = logging.getLogger(__name__)  # the parser would log each caller's mistake
_silent.disabled = True


def read_form(body: Buffer, boundary: bytes, decoder: Decoder) -> dict[str, list[bytes]]:
    """The contents of the parts under each name, in order."""
    if not boundary:
        raise InvalidArgument(
            "Content-Type is multipart/form-data, but has no boundary. Let the client write that header."
        )
    form, boundaries, fed_bytes = _Form(decoder), 0, 0
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": form.on_header_name,
                "on_header_value": form.on_header_value,
                "on_header_end": form.on_header_end,
                "on_part_data": form.on_part_data,
                "on_part_end": form.on_part_end,
            },
        )
        parser.logger = _silent
        for chunk in chunks(body):
            boundaries += chunk.count(b"--" + boundary)
            steps = fed_bytes - form.content_bytes + _STEPS_PER_BOUNDARY * boundaries
            check_quick(decoder, _STEP_COST * steps)
            fed_bytes += parser.write(chunk)
    except FormParserError as error:
        raise InvalidArgument(f"The body is not valid multipart/form-data: {error}.") from None
    if parser.state != MultipartState.END:
        raise InvalidArgument("The multipart/form-data body ends before its closing boundary.")
    return dict(form.parts)


def chunks(body: Buffer) -> Iterator[bytes]:
    """One copy of a large body would hold the interpreter lock throughout. Joining these doesn't."""
    return (bytes(body[start : start + _CHUNK_BYTES]) for start in range(0, len(body), _CHUNK_BYTES))


class _Form:
    """The parser's callbacks. A header or a part's contents may come in several pieces."""

    def __init__(self, decoder: Decoder) -> None:
        self.parts: defaultdict[str, list[bytes]] = defaultdict(list)
        self.content_bytes = 0
        self._decoder = decoder
        self._part_count = 0
        self._header_name = self._header_value = b""
        self._name: bytes | None = None
        self._pieces: list[bytes] = []

    def on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._name = parse_options_header(self._header_value)[1].get(b"name")
        self._header_name = self._header_value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._pieces.append(data[start:end])
        self.content_bytes += end - start

    def on_part_end(self) -> None:
        self._part_count += 1
        self._decoder.check_string_count(self._part_count)
        if self._name is None:
            raise InvalidArgument(f"Part {self._part_count} of the form has no name.")
        self.parts[self._name.decode(errors="replace")].append(b"".join(self._pieces))
        self._name, self._pieces = None, []
