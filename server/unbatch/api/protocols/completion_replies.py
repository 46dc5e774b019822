"""Writes OpenAI's completions, whole or as events."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np

from unbatch.api.http.messages import Replies
from unbatch.api.protocols.codec import Codec
from unbatch.api.protocols.completion_options import ReplyOptions
from unbatch.api.protocols.json_values import unpadded_rows
from unbatch.api.protocols.openai import error_body
from unbatch.api.protocols.streaming import EVENT, EVENT_STREAM, ChunkEncoder, Progress
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.signature import Signature
from unbatch_client.errors import UnbatchError

_encode_json = msgspec.json.Encoder().encode


class Summary(msgspec.Struct, gc=False):
    """What only the model knows of a choice. It may have an output for each."""

    finish_reason: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Head(msgspec.Struct, gc=False):
    """What is the same in each event of a reply."""

    id: str | None
    created: int = msgspec.field(default_factory=lambda: int(time.time()))


def text_outputs(signature: Signature) -> list[str]:
    return [
        name
        for name, spec in signature.outputs.items()
        if spec.datatype.name == "str" and not spec.dims and name != "finish_reason"
    ]


class TextWriter:
    id_prefix: ClassVar[str] = "cmpl-"
    whole_object: ClassVar[str] = "text_completion"
    event_object: ClassVar[str] = "text_completion"

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        (self.text_output,) = text_outputs(signature)
        self._summary_outputs = [
            name
            for name, spec in signature.outputs.items()
            if name in Summary.__struct_fields__
            and (spec.datatype.name == "str" if name == "finish_reason" else spec.datatype.dtype.kind in "iu")
        ]

    def summaries(self, outputs: Answer) -> list[Summary]:
        """Of each row. Of a count that came with every chunk, the last holds."""
        summaries = [Summary() for _ in range(len(outputs[self.text_output]))]
        for name in self._summary_outputs:
            for summary, row in zip(summaries, unpadded_rows(self._signature, outputs, name), strict=True):
                if np.size(row):
                    setattr(summary, name, np.asarray(row).item(-1))
        return summaries

    def whole_replies(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, ids: Sequence[str | None]
    ) -> list[bytes]:
        texts: Any = outputs[self.text_output]
        summaries = self.summaries(outputs)
        return [
            self._whole_reply(Head(id), texts[start:end], summaries[start:end], options)
            for id, (_, start, end) in zip(ids, index, strict=True)
        ]

    def text_event(self, head: Head, text: str, *, is_first: bool, at: int = 0) -> bytes:
        return self._event(head, [_choice(at, self._event_text(text, is_first))])

    def last_events(self, head: Head, summaries: Sequence[Summary], options: ReplyOptions) -> bytes:
        no_text = self._event_text("", is_first=False)
        events = [self._event(head, [_choice(at, no_text, each)]) for at, each in enumerate(summaries)]
        if options.with_usage_event:  # never unasked, as callers index `choices`
            events.append(self._event(head, [], usage=_usage(summaries)))
        return b"".join([*events, EVENT % b"[DONE]"])

    def _whole_text(self, text: str) -> dict[str, Any]:
        return {"text": text}

    def _event_text(self, text: str, is_first: bool) -> dict[str, Any]:
        return {"text": text}

    def _whole_reply(
        self, head: Head, texts: Iterable[str], summaries: Sequence[Summary], options: ReplyOptions
    ) -> bytes:
        if options.as_events:  # of a model that doesn't stream
            events = [self.text_event(head, text, is_first=True, at=at) for at, text in enumerate(texts)]
            return b"".join([*events, self.last_events(head, summaries, options)])
        choices = [_choice(at, self._whole_text(text), summaries[at]) for at, text in enumerate(texts)]
        return self._object(self.whole_object, head, choices=choices, usage=_usage(summaries))

    def _event(self, head: Head, choices: list[dict[str, Any]], **others: Any) -> bytes:
        return EVENT % self._object(self.event_object, head, choices=choices, **others)

    def _object(self, kind: str, head: Head, **fields: Any) -> bytes:
        name = self._signature.name
        return _encode_json({"id": head.id, "object": kind, "created": head.created, "model": name, **fields})


class ChatWriter(TextWriter):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    event_object = "chat.completion.chunk"

    def _whole_text(self, text: str) -> dict[str, Any]:
        return {"message": {"role": "assistant", "content": text}}

    def _event_text(self, text: str, is_first: bool) -> dict[str, Any]:
        return {"delta": {"role": "assistant", "content": text} if is_first else {"content": text}}


class CompletionEvents(ChunkEncoder):
    """A stream's `memo` is its Head and its latest Summary."""

    def __init__(self, codec: Codec[Any], writer: TextWriter) -> None:
        super().__init__(codec)
        self._writer = writer

    def remember(self, chunks: Answer, rows: Iterable[tuple[Progress, int]]) -> None:
        summaries = self._writer.summaries(chunks)
        for stream, row in rows:
            stream.memo = stream.memo[0] if stream.memo else Head(stream.body_id), summaries[row]

    def encode(self, chunks: Answer, index: BatchIndex, options: Any, streams: Sequence[Progress]) -> Replies:
        texts: Any = chunks[self._writer.text_output]
        return Replies(
            [EVENT_STREAM] * len(streams),
            [
                self._writer.text_event(stream.memo[0], texts[row], is_first=stream.chunk_count == 1)
                for stream, (_, row, _) in zip(streams, index, strict=True)
            ],
        )

    def end(self, options: ReplyOptions, stream: Progress) -> bytes:
        head, summary = stream.memo or (Head(stream.body_id), Summary())
        opening = b"" if stream.chunk_count else self._writer.text_event(head, "", is_first=True)
        return opening + self._writer.last_events(head, [summary], options)

    def error(self, error: UnbatchError, options: Any, stream: Progress) -> bytes:
        return EVENT % _encode_json(error_body(error))


def _choice(at: int, text: dict[str, Any], ending: Summary | None = None) -> dict[str, Any]:
    reason = (ending.finish_reason or "stop") if ending else None
    return {"index": at, **text, "logprobs": None, "finish_reason": reason}


def _usage(summaries: Sequence[Summary]) -> dict[str, int]:
    read = sum(each.prompt_tokens for each in summaries)
    written = sum(each.completion_tokens for each in summaries)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
