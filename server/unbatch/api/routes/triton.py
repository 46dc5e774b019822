"""Triton's extensions to the Open Inference Protocol that its tools need: statistics and the repository."""

from typing import Any

from fastapi import APIRouter, Request, Response

from unbatch.api.protocols.codec import QUICK_JSON_BYTES
from unbatch.api.protocols.model_control import check_model_control
from unbatch.api.routes.dependencies import TheAddress, TheService
from unbatch.engine.loading.repository import Served
from unbatch_client.errors import TooLarge
from unbatch_client.wire.json_text import parse_object

router = APIRouter(tags=["Triton's extensions"])


@router.get("/v2/models/stats")
async def all_statistics(service: TheService) -> dict[str, Any]:
    return {"model_stats": [_statistics(model) for model in service.repository.served]}


@router.get("/v2/models/{model:path}/stats")
async def statistics(service: TheService, address: TheAddress) -> dict[str, Any]:
    """Running totals, as perf_analyzer reads them. /metrics has more."""
    return {"model_stats": [_statistics(model) for model in service.repository.versions_of(address)]}


@router.post("/v2/repository/index")
async def repository_index(service: TheService, request: Request) -> list[dict[str, str]]:
    """Lists each version of each model. The body `{"ready": true}` leaves out any that can't serve now."""
    only_ready, index = _read_body(service, request).get("ready"), []
    for entry in service.repository.index():
        state, reason = (
            ("UNAVAILABLE", "shutting down") if service.site.is_draining else (entry.state, entry.reason)
        )
        if state == "READY" or not only_ready:
            index.append({"name": entry.name, "version": entry.version, "state": state, "reason": reason})
    return index


@router.post("/v2/repository/models/{model:path}/load")
async def load(service: TheService, model: str, request: Request) -> Response:
    """With `model_control`: loads or reloads one configured model, and answers when that is done."""
    _check_allowed(service, request)
    await service.repository.load_model(model)
    return Response()


@router.post("/v2/repository/models/{model:path}/unload")
async def unload(service: TheService, model: str, request: Request) -> Response:
    """With `model_control`: takes one model out of service. Its accepted requests finish."""
    _check_allowed(service, request)
    await service.repository.unload_model(model)
    return Response()


def _check_allowed(service: TheService, request: Request) -> None:
    parameters = _read_body(service, request).get("parameters") or {}
    check_model_control(parameters, is_allowed=service.site.settings.model_control)


def _read_body(service: TheService, request: Request) -> dict[str, Any]:
    body = request.scope["whole_body"]
    if len(body) > QUICK_JSON_BYTES:
        raise TooLarge(f"The body has {len(body)} bytes, but this route takes only a few options.")
    return parse_object(body, service.site.settings.max_json_depth) if body else {}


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
        "version": model.signature.version,
        "last_inference": round(stats.last_success_at * 1000),
        "inference_count": round(stats.batch_rows.total),
        "execution_count": sum(stats.batch_rows.counts),
        "inference_stats": {
            "success": duration(successes, stats.latency_s.total),
            "fail": duration(sum(stats.replies_by_status.values()) - successes),
            "queue": duration(successes, stats.queue_s.total),
            **compute(successes, stats.request_compute_s),
            "cache_hit": duration(stats.cache_hits),
            "cache_miss": duration(stats.cache_misses),
        },
        "batch_stats": [
            {"batch_size": rows, **compute(count, stats.compute_s_by_rows[rows])}
            for rows, count in sorted(stats.batches_by_rows.items())
        ],
        "response_stats": {},
        "memory_usage": [],
    }
