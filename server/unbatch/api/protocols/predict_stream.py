"""Predict for a streaming model, with `"stream": true` in the body or `?stream=true` in the URL.

Each chunk is a server-sent event, which holds what the reply would be if that chunk were all of it.
"""

import contextlib
import json
import re
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from unbatch.api.http.messages import HttpRequest
from unbatch.api.protocols.streaming import ChunkEncoder, Streamed
from unbatch.api.protocols.tasks import read_flag
from unbatch.api.protocols.tf import Predict
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.models.request import Request
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.json_text import parse_object

_IN_URL = re.compile(rb"(?:^|&)stream(?:=([^&]*))?(?=&|$)")
_IN_BODY = re.compile(rb'"stream"')
_URL_FLAGS = {"": True, "true": True, "1": True, "false": False, "0": False}


def take_url_flag(http: HttpRequest) -> tuple[HttpRequest, bool | None]:
    """The request without `stream` in its URL, and that flag if it was there."""
    if not (found := _IN_URL.search(http.query)):
        return http, None
    text = (found[1] or b"").decode(errors="replace")
    flag = read_flag({"stream": _URL_FLAGS.get(text.lower(), text)}, "stream", default=False)
    return replace(http, query=_IN_URL.sub(b"", http.query)), flag


class PredictWithStreams(PredictWithUploads):
    def decode(self, http: HttpRequest) -> tuple[Request, Any]:
        """Takes the flag out, and reads what is left as any other request."""
        in_body: dict[str, Any] = {}
        http, in_url = take_url_flag(http)
        if self.json_bytes(http) and _IN_BODY.search(http.body):
            with contextlib.suppress(InvalidArgument):  # the codec says what is wrong with it
                message = parse_object(http.body, self.decoder.max_json_depth)
                if "stream" in message:
                    in_body["stream"] = message.pop("stream")
                    http = replace(http, body=json.dumps(message).encode())
        wants_chunks = read_flag(in_body, "stream", default=bool(in_url))
        if in_url not in (None, wants_chunks):
            raise InvalidArgument("'stream' has one value in the URL and another in the body.")
        request, options = super().decode(http)
        return request, Streamed(self._events, options) if wants_chunks else options

    @cached_property
    def _events(self) -> ChunkEncoder:
        return ChunkEncoder(Predict(self.signature.chunk, self.decoder))
