"""The routes of OpenAI's API. GET /v1/models/NAME is in tf_routes.py, as both protocols have that path."""

import asyncio
import time
from typing import Any

import numpy as np
from fastapi import APIRouter, Response

from unbatch.api import openai
from unbatch.api.gateway import Gateway
from unbatch.api.messages import HttpRequest
from unbatch.api.routing import ReplyResponse, TheGateway, TheHttpRequest, infer
from unbatch.api.transcoder import QUICK_JSON_BYTES
from unbatch_client.codec import Decoder
from unbatch_client.errors import DeadlineExceeded, UnbatchError

EMBEDDINGS_PATH = "/v1/embeddings"

router = APIRouter(tags=["OpenAI"])


@router.post(EMBEDDINGS_PATH)
async def embeddings(gateway: TheGateway, http: TheHttpRequest) -> Response:
    """Runs a model that turns one string into one vector."""
    try:
        async with asyncio.timeout(_seconds_left(http)):
            name = await _model_name(gateway, http)
    except TimeoutError:
        late = DeadlineExceeded("The request was still being decoded when timeout_micros passed.")
        return ReplyResponse(openai.error_reply(late))
    except UnbatchError as error:
        return ReplyResponse(openai.error_reply(error))
    return await infer(gateway, openai, name, http)


@router.get("/v1/models")
async def list_models(gateway: TheGateway) -> dict[str, Any]:
    """OpenAI's clients read `data`, and KServe's read `models`."""
    names = list(gateway.repository.models)
    return {"object": "list", "data": [openai.model_entry(name) for name in names], "models": names}


def _seconds_left(http: HttpRequest) -> float | None:
    stated_micros = http.head.timeout_micros
    return None if stated_micros is None else http.arrived_at + stated_micros / 1e6 - time.monotonic()


async def _model_name(gateway: Gateway, http: HttpRequest) -> str:
    """It is in the body, which may be too large to parse on the event loop."""
    transcoder, decoder = gateway.transcoder, Decoder(gateway.settings.max_json_depth)
    body = np.frombuffer(await transcoder.plain_body(http), np.uint8)
    if len(body) <= QUICK_JSON_BYTES:
        return openai.read_model_name(body, decoder)
    return await transcoder.offloader.run(len(body), openai.read_model_name, body, decoder)
