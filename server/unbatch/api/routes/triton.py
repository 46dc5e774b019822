"""Triton's extensions to the Open Inference Protocol that its tools need: statistics and the index."""

from typing import Any

from fastapi import APIRouter, Request

from unbatch.api.protocols.codec import QUICK_JSON_BYTES, VERSION
from unbatch.api.routes.dependencies import TheModel, TheService
from unbatch.engine.repository import Served
from unbatch_client.errors import TooLarge
from unbatch_client.wire.json_text import parse_object

router = APIRouter(tags=["Triton's extensions"])


@router.get("/v2/models/stats")
async def all_statistics(service: TheService) -> dict[str, Any]:
    return {"model_stats": [_statistics(model) for model in service.repository.models.values()]}


@router.get("/v2/models/{model:path}/stats")
async def statistics(model: TheModel) -> dict[str, Any]:
    """Running totals, as perf_analyzer reads them. /metrics has more."""
    return {"model_stats": [_statistics(model)]}


@router.post("/v2/repository/index")
async def repository_index(service: TheService, request: Request) -> list[dict[str, str]]:
    """Lists the models. The body `{"ready": true}` leaves out any that can't serve just now."""
    body = request.scope["whole_body"]
    if len(body) > QUICK_JSON_BYTES:
        raise TooLarge(f'The body has {len(body)} bytes, but this route takes only {{"ready": true}}.')
    only_ready = body and parse_object(body, service.site.settings.max_json_depth).get("ready")
    index = []
    for name, model in service.repository.models.items():
        reason = (
            "shutting down" if service.site.is_draining else "" if model.is_ready else "no worker is ready"
        )
        if not (reason and only_ready):
            state = "UNAVAILABLE" if reason else "READY"
            index.append({"name": name, "version": VERSION, "state": state, "reason": reason})
    return index


def _statistics(model: Served) -> dict[str, Any]:
    stats = model.stats
    successes = sum(stats.latency_s.counts)

    def duration(count: int, seconds: float = 0.0) -> dict[str, int]:
        return {"count": count, "ns": round(seconds * 1e9)}

    def compute(count: int, seconds: float) -> dict[str, Any]:
        copying = duration(count)  # to and from the worker, which isn't timed apart
        return {
            "compute_input": copying,
            "compute_infer": duration(count, seconds),
            "compute_output": copying,
        }

    return {
        "name": model.signature.name,
        "version": VERSION,
        "last_inference": round(stats.last_success_at * 1000),
        "inference_count": round(stats.batch_rows.total),
        "execution_count": sum(stats.batch_rows.counts),
        "inference_stats": {
            "success": duration(successes, stats.latency_s.total),
            "fail": duration(sum(stats.replies_by_status.values()) - successes),
            "queue": duration(successes, stats.queue_s.total),
            **compute(successes, stats.request_compute_s),
            "cache_hit": duration(0),
            "cache_miss": duration(0),
        },
        "batch_stats": [
            {"batch_size": rows, **compute(count, stats.compute_s_by_rows[rows])}
            for rows, count in sorted(stats.batches_by_rows.items())
        ],
        "response_stats": {},
        "memory_usage": [],
    }
