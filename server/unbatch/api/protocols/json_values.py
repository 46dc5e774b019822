"""What the codecs share in writing a reply's JSON."""

import numpy as np
import orjson

from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import UnevenRows
from unbatch.core.rows import BatchIndex, scatter
from unbatch.models.signature import Signature
from unbatch_client.wire.datatypes import Array


def unpadded_rows(signature: Signature, outputs: Answer, name: str) -> Array | list[Array]:
    """An output with its batch axis first. If its size varies by row, each row has its own."""
    output, batch_axis = outputs[name], signature.reply_outputs[name].batch_axis
    if isinstance(output, UnevenRows):
        return output.rows()
    rows: Array = np.moveaxis(output, batch_axis, 0) if batch_axis else output
    return rows


def joined_by_request(row_texts: list[bytes], index: BatchIndex) -> list[bytes]:
    """Each request's rows, with commas between them. Only a request that is alone can have none."""
    if len(row_texts) == len(index):
        return row_texts
    return list(map(b",".join, scatter(row_texts, index).values()))


def template_text(value: object) -> bytes:
    """JSON that can stand in a % template."""
    return orjson.dumps(value).replace(b"%", b"%%")
