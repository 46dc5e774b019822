"""Puts a response cache in front of a model that has `cache_bytes`, if its answers can be reused."""

from unbatch.checking.repeatability import unsteady_output
from unbatch.checking.trials import Trials
from unbatch.core.timing import Clock
from unbatch.engine.cache.response_cache import ResponseCache
from unbatch.engine.loading.fleet import Served
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.engine.served import ServedModel
from unbatch.models.errors import LoadError


async def check_cacheable(address: str, code: Served) -> None:
    """`code` is the model at `address`, or one of its steps."""
    if isinstance(code, ServedModel) and (reason := await _why_not(code)):
        culprit = "it" if code.signature.address == address else f"its step {code.signature.name!r}"
        raise LoadError(
            f"Model {address!r} can't have a cache, as {culprit} {reason}. Set its cache_bytes to 0."
        )


def add_cache(model: Served) -> ResponseCache:
    """The cache takes over the model's own door, so that protocols and pipelines alike go through it."""
    code = model.steps if isinstance(model, ServedPipeline) else [model]
    cache = ResponseCache(model, code, model.stats, Clock())
    vars(model).update(submit_many=cache.submit_many, withdraw=cache.withdraw)
    return cache


async def _why_not(model: ServedModel) -> str | None:
    if model.signature.streams:
        return "streams"
    if model.signature.state:
        return "has state"
    if not model.settings.check_independence:  # its owner wants no trial rows run, and is trusted
        return None
    output = await unsteady_output(Trials(model.workers.borrow, model.signature, model.settings))
    if output or model.is_random:
        which = f"output {output!r}" if output else "an output"
        return f"is random or has state: {which} changed for the same inputs"
    return None
