"""The router's part for gRPC, where the model is named in the message."""

from unbatch.api.grpc.fields import bytes_at
from unbatch.api.grpc.methods import METHODS
from unbatch.api.grpc.queries import Queries
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.messages import error_reply
from unbatch.api.inference.endpoints import Destination
from unbatch.api.inference.large import continue_in_task
from unbatch.api.protocols.codec import JSON_LENGTH, QUICK_JSON_BYTES
from unbatch.engine.plans.versions import join_address


def route(queries: Queries, exchange: Exchange) -> Destination | None:
    """The codec and the model for an inference request. Any other is answered here, and gives None."""
    method, body = METHODS[exchange.url], exchange.body
    if not (codec := method.codec):
        continue_in_task(exchange, queries.answer(method, exchange), _refuse)
        return None
    address = codec.read_address(body)
    if len(body) > QUICK_JSON_BYTES:  # as over HTTP, the part that is slow to read decides where that is done
        exchange.headers[JSON_LENGTH] = b"%d" % (len(body) - bytes_at(body, codec.bulk_fields))
    return codec, join_address(address.name, address.version)


def _refuse(exchange: Exchange, error: BaseException) -> None:
    exchange.reply(*error_reply(exchange.explain(error)))
