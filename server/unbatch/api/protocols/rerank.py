"""Reranking: a query and documents go in, and the documents' places come out, best first.

The model gets a row for each document. A body with `documents` is in Cohere's or Jina's form, and one reply
has the keys of both. A body with `texts` is in the form of Text Embeddings Inference (TEI).
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from unbatch.api.http.messages import HttpRequest, Replies, json_replies
from unbatch.api.protocols.codec import refuse_binary
from unbatch.api.protocols.json_values import template_text
from unbatch.api.protocols.tasks import TaskCodec, read_flag
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex, scatter
from unbatch.models.request import Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import layout_of
from unbatch_client.errors import InvalidArgument, TooLarge, brief
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.datatypes import DATATYPES, Array
from unbatch_client.wire.json_text import parse_object
from unbatch_client.wire.number_text import row_texts
from unbatch_client.wire.values import convert

RERANK_PATHS = ("/v1/rerank", "/v2/rerank", "/rerank")

_INPUTS = ("query", "document")
_MAX_DOCUMENTS = 10_000  # Cohere's limit too. It keeps a reply quick to sort and write.
_MAX_QUERY_CHARS = 2**26  # in all the rows, as each has the query
_ENTRY, _TEI_ENTRY = b'{"index":%d,"relevance_score":%b%b}', b'{"index":%d,"score":%b%b}'
_encode_json = msgspec.json.Encoder().encode


class _Echoes(msgspec.Struct, frozen=True, eq=False):
    """The field that returns each document. Being one request's own, they are never compared."""

    fields: list[bytes]


class ReplyOptions(msgspec.Struct, frozen=True):
    is_tei: bool
    top_n: int | None
    echoes: _Echoes | None


def _score_outputs(signature: Signature) -> list[str]:
    outputs = signature.outputs.items()
    return [name for name, spec in outputs if spec.datatype.is_float and spec.dims in ((), (1,))]


class Rerank(TaskCodec[ReplyOptions]):
    need = "turn the str inputs 'query' and 'document' into one float"
    own_fields = frozenset(
        {"model", "query", "documents", "texts", "top_n", "rank_fields", "return_documents", "return_text"}
    )

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._score = _score_outputs(signature)[0] if self.suits(signature) else ""
        start = template_text({"model": signature.name, "meta": {}})[:-1]
        self._template = start + b',"id":%b,"results":[%b],"usage":{"total_tokens":%d}}'

    @staticmethod
    def suits(signature: Signature) -> bool:
        inputs = signature.inputs
        return (
            all(str(inputs.get(name)) == "str" for name in _INPUTS)
            and inputs.keys() - _INPUTS <= signature.defaults.keys()
            and len(_score_outputs(signature)) == 1
        )

    @classmethod
    def _example_fields(cls, example: dict[str, Any], signature: Signature) -> dict[str, Any]:
        return {"query": example["query"][0], "documents": example["document"].tolist()}

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        entries = _ranked_entries(np.ravel(outputs[self._score]), index, options)
        if options.is_tei:
            return json_replies([b"[%b]" % own for own in entries])
        fields = zip(map(_encode_json, body_ids), entries, self._token_counts(outputs, index), strict=True)
        return json_replies(list(map(self._template.__mod__, fields)))

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return output_name != self._score

    def _decode_exact(self, https: Sequence[HttpRequest]) -> list[tuple[Request, ReplyOptions]]:
        return list(map(self._read, https))  # a request has many rows, so a quicker way would gain little

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        return self._read(http)

    def _read(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        if not self._score:
            self._check_suitable()
        refuse_binary(http)
        message = parse_object(http.body, self.decoder.max_json_depth)
        is_tei = message.get("texts") is not None
        if is_tei and message.get("documents") is not None:
            raise InvalidArgument("The body has both 'documents' and 'texts'. Give one of them.")
        documents = self._read_documents(message, "texts" if is_tei else "documents")
        rank_fields = _read_rank_fields(message)
        are_texts = set(map(type, documents)) == {str}
        texts = _checked_texts(
            documents if are_texts else [_text_of(each, at, rank_fields) for at, each in enumerate(documents)]
        )
        inputs: dict[str, Values] = {"query": _queries(message.get("query"), len(texts)), "document": texts}
        layout = layout_of(self.signature, *((name, (len(texts),)) for name in inputs))
        request = self._request(http, inputs, layout, self._read_parameters(message), http.label.decode())
        # Cohere's priorities start at 0, which is also its default. Ours start at 1.
        request = replace(request, priority=request.priority + 1)
        echoes = _echoes(http, message, documents, is_tei)
        return request, ReplyOptions(is_tei, _read_top_n(message), echoes)

    def _read_documents(self, message: dict[str, Any], field: str) -> list[Any]:
        documents = message.get(field)
        if not isinstance(documents, list) or not documents:
            raise InvalidArgument(f"{field!r} is {brief(documents)}, but must list one or more strings.")
        if len(documents) > _MAX_DOCUMENTS:
            raise TooLarge(
                f"The request has {len(documents)} documents, but the limit is {_MAX_DOCUMENTS}. Split it."
            )
        self.decoder.check_string_count(len(documents) + 1)
        return documents


def _read_rank_fields(message: dict[str, Any]) -> list[str]:
    if not (fields := message.get("rank_fields")):
        return ["text"]
    if not isinstance(fields, list) or set(map(type, fields)) != {str}:
        raise InvalidArgument(f"'rank_fields' is {brief(fields)}, but must be a list of strings.")
    return list(dict.fromkeys(fields))


def _read_top_n(message: dict[str, Any]) -> int | None:
    top_n = message.get("top_n")
    if top_n is not None and (type(top_n) is not int or top_n < 1):
        raise InvalidArgument(f"'top_n' is {brief(top_n)}, but must be a whole number, 1 or more.")
    return top_n


def _text_of(document: Any, at: int, rank_fields: list[str]) -> str:
    if isinstance(document, str):
        return document
    if isinstance(document, dict) and all(isinstance(document.get(field), str) for field in rank_fields):
        return "\n".join(document[field] for field in rank_fields)
    raise InvalidArgument(
        f"Document {at} is {brief(document)}, but must be a string, or an object with a string under each "
        f"of the 'rank_fields': {brief(rank_fields)}."
    )


def _checked_texts(texts: list[str]) -> tuple[str, ...]:
    try:
        if not all(map(str.isascii, texts)):
            convert(texts, DATATYPES["str"])
    except ValueError as error:
        raise InvalidArgument(f"The body {error}.") from None
    return tuple(texts)


def _queries(query: object, rows: int) -> tuple[str, ...]:
    if not isinstance(query, str):
        raise InvalidArgument(f"'query' is {brief(query)}, but must be a string.")
    if len(query) * rows > _MAX_QUERY_CHARS:
        raise TooLarge(
            f"The query's {len(query)} characters go with each of {rows} documents, but the limit is "
            f"{_MAX_QUERY_CHARS} in all. Split the request."
        )
    return _checked_texts([query]) * rows


def _echoes(http: HttpRequest, message: dict[str, Any], documents: list[Any], is_tei: bool) -> _Echoes | None:
    if is_tei:
        field, is_wanted = b',"text":%b', read_flag(message, "return_text", default=False)
    else:
        # By default Jina returns them, and Cohere doesn't. Only Cohere has /v2, or sends this header.
        is_cohere = b"/v2/" in http.url or b"x-fern-sdk-name" in http.headers
        field, is_wanted = b',"document":%b', read_flag(message, "return_documents", default=not is_cohere)
    if not is_wanted:
        return None
    try:
        shown = [{"text": each} if isinstance(each, str) and not is_tei else each for each in documents]
        return _Echoes([field % _encode_json(each) for each in shown])
    except (TypeError, UnicodeEncodeError):
        raise InvalidArgument("A document holds NaN or invalid Unicode, so it can't be returned.") from None


def _ranked_entries(scores: Array, index: BatchIndex, options: ReplyOptions) -> list[bytes]:
    """Of each request. The whole batch is sorted at once: by request, and then by score, with NaN last."""
    _, starts, ends = np.array(index).T
    own_starts = starts.repeat(ends - starts)
    order = np.lexsort((-scores.astype(np.float64), own_starts))
    places, entry = (order - own_starts).tolist(), _TEI_ENTRY if options.is_tei else _ENTRY
    echoes = [options.echoes.fields[at] for at in places] if options.echoes else [b""] * len(places)
    entries = list(map(entry.__mod__, zip(places, row_texts(scores[order]), echoes, strict=True)))
    return [b",".join(own[: options.top_n]) for own in scatter(entries, index).values()]
