"""Remembers the requests that did harm, so that sending one again does no more.

A request that was running when its worker died is a suspect: for a while, any identical request runs
alone. One that is alone at a second death is convicted, and identical requests are refused. A suspect
that succeeds is forgotten. While nobody is remembered, no request is looked at.
"""

import hashlib
import heapq
import math
from collections.abc import Hashable, Iterable

import msgspec

from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch_client.errors import ModelError
from unbatch_client.wire.datatypes import Array

_SUSPECTED_FOR_S = 60.0
_FIRST_SENTENCE_S = 120.0
_SENTENCE_GROWTH = 4
_MAX_SENTENCE_S = 86_400.0
_MAX_RECORDS = 1024
_SKETCHED_VALUES = 16


class _Record(msgspec.Struct):
    suspected_until: float = 0.0
    has_lost_a_worker: bool = False
    refused_until: float = 0.0
    sentence_s: float = 0.0  # the latest
    cause: str = ""


class Suspects:
    def __init__(self, signature: Signature) -> None:
        self.watch_until = -math.inf  # after this, no request needs screening
        self._signature = signature
        # By sketch and digest. The sketch is quick to take, and spares nearly all requests the digest.
        self._records: dict[tuple[int, bytes], _Record] = {}
        self._sketches: set[int] = set()

    def screen(self, job: Job, now: float) -> ModelError | None:
        """The refusal of a request that is convicted. A suspect is given a batch key of its own."""
        record = self._records.get(self._known_name(job)) if now < self.watch_until else None
        if not record or now >= record.suspected_until:
            return None
        if now < record.refused_until:
            return ModelError(
                f"An identical request ended the model's worker twice, so this one was not run. "
                f"{record.cause} It will be refused for another {math.ceil(record.refused_until - now)} s."
            )
        job.is_suspect, job.layout = True, msgspec.structs.replace(job.layout, key=("suspect", job.id))
        return None

    def is_remembered(self, job: Job) -> bool:
        return self._known_name(job) in self._records

    def has_lost_a_worker(self, job: Job) -> bool:
        """Whether an identical request, earlier than this one, was running when a worker died."""
        record = self._records.get(self._known_name(job)) if job.is_suspect else None
        return bool(record and record.has_lost_a_worker)

    def suspect(self, jobs: Iterable[Job], now: float, *, lost_a_worker: bool) -> None:
        for job in jobs:
            record = self._record_of(job)
            record.suspected_until = max(record.suspected_until, now + _SUSPECTED_FOR_S)
            record.has_lost_a_worker |= lost_a_worker
        self._on_change()

    def convict(self, job: Job, cause: str, now: float) -> None:
        record = self._record_of(job)
        if now >= record.refused_until:
            record.sentence_s = (
                min(_SENTENCE_GROWTH * record.sentence_s, _MAX_SENTENCE_S) or _FIRST_SENTENCE_S
            )
            record.refused_until, record.cause = now + record.sentence_s, cause
            record.suspected_until = record.refused_until + record.sentence_s
            record.has_lost_a_worker = True
        self._on_change()

    def clear(self, job: Job) -> None:
        if self._records.pop(self._known_name(job), None):
            self._on_change()

    def _record_of(self, job: Job) -> _Record:
        request = (job.whole or job).request
        name = self._sketch(request), self._digest(request)
        return self._records.setdefault(name, _Record())

    def _on_change(self) -> None:
        records = self._records
        excess = len(records) - _MAX_RECORDS
        for name in heapq.nsmallest(excess, records, key=lambda name: records[name].suspected_until):
            del records[name]
        self._sketches = {sketch for sketch, _ in records}
        self.watch_until = max((record.suspected_until for record in records.values()), default=-math.inf)

    def _known_name(self, job: Job) -> tuple[int, bytes]:
        """The name that its record would have, with no digest if there can be no such record."""
        request = (job.whole or job).request
        sketch = self._sketch(request)
        return sketch, self._digest(request) if sketch in self._sketches else b""

    def _sketch(self, request: Request) -> int:
        samples: list[Hashable] = [request.layout.key, request.layout.rows, request.layout.extent]
        for name in self._signature.inputs:
            array = request.array(self._signature, name)
            values = array.flat[:: array.size // _SKETCHED_VALUES + 1]
            samples.append(tuple(value[:64] for value in values) if _has_strings(array) else values.tobytes())
        return hash(tuple(samples))

    def _digest(self, request: Request) -> bytes:
        digest = hashlib.sha256()
        for name in self._signature.inputs:
            array = request.array(self._signature, name)
            digest.update(
                repr(list(map(hash, array.flat))).encode() if _has_strings(array) else array.tobytes()
            )
        return digest.digest()


def _has_strings(array: Array) -> bool:
    return array.dtype.hasobject
