"""/ui/report: all that the live page shows. Nothing here runs unless a page is open."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from fastapi import APIRouter, Request, Response

from unbatch.api.routes.dependencies import Service
from unbatch.api.routes.ui.activity import Activity, Reading, between, overhead_share, read
from unbatch.api.routes.ui.advice import Workload, advise, bottleneck
from unbatch.api.routes.ui.form import type_text
from unbatch.engine.loading.catalog import Entry
from unbatch.engine.loading.repository import Served
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.engine.plans.versions import join_address
from unbatch.models.signature import Signature
from unbatch.models.wiring import PipelineSignature

_FRESH_S = 0.5  # pages that ask within this time share a report
_WINDOW_S = 5.0  # rates are averaged over at most this
_MAX_FAILURES = 20
# An error's own message may quote an input.
_CAUSES = {
    400: "The request didn't fit the model",
    413: "The request was too large",
    503: "Refused: no room, time or worker",
    504: "The deadline passed",
}
_OTHER_CAUSE = "The model failed; the log has the cause"

router = APIRouter(include_in_schema=False)


@router.get("/ui/report")
async def report(request: Request) -> Response:
    body = request.app.state.reporter.report(time.monotonic())
    return Response(body, headers={"cache-control": "no-store"}, media_type="application/json")


class _Sample(NamedTuple):
    at: float
    http_cpu_s: float
    readings: dict[str, Reading]


class Reporter:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._samples: deque[_Sample] = deque()
        self._latest = b""

    def report(self, now: float) -> bytes:
        if not self._samples or now - self._samples[-1].at >= _FRESH_S:
            self._latest = msgspec.json.encode(self._make(now))
        return self._latest

    def _make(self, now: float) -> dict[str, Any]:
        loaded = self._service.repository.loaded
        readings = {name: read(model.stats, model.status, now) for name, model in loaded.items()}
        self._samples.append(last := _Sample(now, time.thread_time(), readings))
        while now - self._samples[0].at > _WINDOW_S:
            self._samples.popleft()
        first = self._samples[0]
        earlier = {} if first is last else first.readings  # one reading gives no rates
        activities = {
            model: between(earlier[name], readings[name]) for name, model in loaded.items() if name in earlier
        }
        http_share = (last.http_cpu_s - first.http_cpu_s) / (now - first.at) if earlier else None
        return {
            "time_ms": time.time() * 1e3,
            "http_share": http_share,
            "models": [_describe(entry, activities, http_share or 0) for entry in self._entries()],
            "failures": _failures(loaded),
        }

    def _entries(self) -> list[Entry]:
        """The repository's index, and then the steps that callers can't name."""
        repository = self._service.repository
        steps = [model for model in repository.loaded.values() if not model.is_served]
        return repository.index() + [
            Entry(
                step.signature.name,
                step.signature.version,
                "READY" if step.is_ready else "UNAVAILABLE",
                "",
                model=step,
            )
            for step in steps
        ]


def _describe(entry: Entry, activities: Mapping[Served, Activity], http_share: float) -> dict[str, Any]:
    listing: dict[str, Any] = {
        "id": join_address(entry.name, entry.version),
        "name": entry.name,
        "version": entry.version,
        "state": entry.state.lower(),
        "reason": "" if entry.state == "LOADING" else entry.reason,
    }
    if not (model := entry.model):
        return listing
    activity, steps = activities.get(model), list(_workloads(model, activities))
    limit, is_pipeline = bottleneck(steps), isinstance(model, ServedPipeline)
    if not model.is_ready:
        advice = "It has no worker that is ready, so requests wait or are refused: the log has the cause."
    else:
        advice = advise(activity, limit, http_share, is_step=is_pipeline) if activity else "Measuring…"
    return listing | {
        "address": model.signature.address if model.is_served else None,
        "share": entry.share if model.signature.is_versioned else None,
        "signature": _signature_texts(model.signature),
        "streams": model.signature.streams,
        "open_sequences": model.status.open_sequences if model.signature.state else None,
        "activity": activity,
        "advice": advice,
        "is_pipeline": is_pipeline,
        "steps": [
            {
                "name": step.name,
                "stage": stage,
                "activity": step.activity,
                "workers": step.settings.workers,
                "busy_share": step.busy_share,
                "is_bottleneck": step.name == limit.name and step.busy_share > 0,
            }
            for step, stage in zip(steps, _stages(model.signature), strict=True)
        ],
    }


def _workloads(model: Served, activities: Mapping[Served, Activity]) -> Iterator[Workload]:
    """One for each step. A plain model is its own only step."""
    steps = (
        zip(model.steps, model.step_row_s, strict=True)
        if isinstance(model, ServedPipeline)
        else [(model, 0.0)]
    )
    for step, row_s in steps:
        signature, activity = step.signature, activities.get(step, Activity())
        takes_rows_in_turn = signature.per_row and not signature.is_async
        yield Workload(
            signature.name,
            step.settings,
            activity,
            overhead_share=0 if takes_rows_in_turn else overhead_share(step.stats, activity),
            streams=signature.streams,
            is_unbatched=step.status.unbatched_reason is not None,
            row_s=row_s,
        )


def _stages(signature: Signature) -> list[int]:
    """For each step, the longest chain of steps before it. Steps of one stage run at once."""
    stages: list[int] = []
    for step in signature.steps if isinstance(signature, PipelineSignature) else ():
        stages.append(max((stages[at] + 1 for at in step.earlier_steps), default=0))
    return stages or [0]


def _signature_texts(signature: Signature) -> dict[str, list[str]]:
    return {
        "Inputs": [f"{name}: {spec}" for name, spec in signature.inputs.items()],
        "Outputs": [f"{name}: {spec}" for name, spec in signature.reply_outputs.items()],
        "Parameters": [f"{name}: {type_text(spec)}" for name, spec in signature.parameters.items()],
    }


def _failures(models: Mapping[str, Served]) -> list[dict[str, Any]]:
    """The latest first. If there are too many, each model and status keeps its latest."""
    ranked = sorted(
        (age_rank, -at, name, status, request_id)
        for name, model in models.items()
        for status, failures in model.stats.failures_by_status.items()
        for age_rank, (at, request_id) in enumerate(reversed(failures))
    )
    return [
        {
            "time_ms": -negative_at * 1e3,
            "model": name,
            "status": status,
            "cause": _CAUSES.get(status, _OTHER_CAUSE),
            "request_id": request_id.decode(errors="replace"),
        }
        for negative_at, name, status, request_id in sorted(each[1:] for each in ranked[:_MAX_FAILURES])
    ]
