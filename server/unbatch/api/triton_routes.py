"""Triton's extensions to the Open Inference Protocol that its tools need: statistics and the index."""

from typing import Any

from fastapi import APIRouter

from unbatch.api.plain_json import read_object
from unbatch.api.routing import TheGateway, TheHttpRequest, TheModel
from unbatch.api.transcoder import QUICK_JSON_BYTES
from unbatch.api.v2 import VERSION
from unbatch.engine.dispatcher import Dispatcher
from unbatch_client.codec import Decoder
from unbatch_client.errors import TooLarge

router = APIRouter(tags=["Triton's extensions"])


@router.get("/v2/models/stats")
async def all_statistics(gateway: TheGateway) -> dict[str, Any]:
    return {"model_stats": [_statistics(model) for model in gateway.repository.models.values()]}


@router.get("/v2/models/{model:path}/stats")
async def statistics(model: TheModel) -> dict[str, Any]:
    """Running totals, as perf_analyzer reads them. /metrics has more."""
    return {"model_stats": [_statistics(model)]}


@router.post("/v2/repository/index")
async def repository_index(gateway: TheGateway, http: TheHttpRequest) -> list[dict[str, str]]:
    """Lists the models. The body `{"ready": true}` leaves out any that can't serve just now."""
    body = await gateway.transcoder.plain_body(http)
    if len(body) > QUICK_JSON_BYTES:
        raise TooLarge(f'The body has {len(body)} bytes, but this route takes only {{"ready": true}}.')
    only_ready = body and read_object(body, None, Decoder(gateway.settings.max_json_depth)).get("ready")
    index = []
    for name, model in gateway.repository.models.items():
        reason = "shutting down" if gateway.is_draining else "" if model.is_ready else "no worker is ready"
        if not (reason and only_ready):
            state = "UNAVAILABLE" if reason else "READY"
            index.append({"name": name, "version": VERSION, "state": state, "reason": reason})
    return index


def _statistics(model: Dispatcher) -> dict[str, Any]:
    stats = model.stats
    successes = sum(stats.latency_s.counts)

    def duration(count: int, seconds: float = 0.0) -> dict[str, int]:
        return {"count": count, "ns": round(seconds * 1e9)}

    return {
        "name": model.signature.name,
        "version": VERSION,
        "inference_count": round(stats.batch_rows.total),
        "execution_count": sum(stats.batch_rows.counts),
        "inference_stats": {
            "success": duration(successes, stats.latency_s.total),
            "fail": duration(sum(stats.replies_by_status.values()) - successes),
            "queue": duration(successes, stats.queue_s.total),
            # Copying to and from the worker isn't timed apart.
            "compute_input": duration(successes),
            "compute_infer": duration(successes, stats.request_compute_s),
            "compute_output": duration(successes),
            "cache_hit": duration(0),
            "cache_miss": duration(0),
        },
    }
