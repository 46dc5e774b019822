"""`unbatch.pipeline`: several models served as one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from unbatch.models.definition import Definition, check_model_name, definition_of
from unbatch.models.errors import LoadError
from unbatch.models.wiring import wire

# The other settings are about batches and workers, which only steps have.
PIPELINE_SETTINGS = ("timeout_micros", "max_queued_rows", "max_queued_bytes", "cache_bytes")


@dataclass(frozen=True)
class Pipeline(Definition):
    """A pipeline as its author wrote it. Its signature tells the server how the steps are wired."""

    steps: Sequence[Definition] = ()


def pipeline(
    *steps: object, name: str = "pipeline", outputs: Sequence[str] | None = None, **settings: Any
) -> Pipeline:
    """Joins models, by the names of their inputs and outputs, into one that can be served.

    docs/pipelines.md describes the wiring and the settings.
    """
    source = f"Pipeline {check_model_name(name)!r}"
    check_pipeline_settings(settings, source)
    try:
        if not steps:
            raise ValueError("It needs at least one step.")
        definitions = [_step_definition(step) for step in steps]
        names = [outputs] if isinstance(outputs, str) else outputs
        signature = wire(name, [step.signature for step in definitions], names)
    except ValueError as error:
        raise LoadError(f"{source}: {error}") from None
    made = Pipeline(_has_no_code, signature, settings, steps=definitions)
    with_steps([made])  # for its check of the names
    return made


def check_pipeline_settings(settings: Mapping[str, Any], source: str) -> None:
    for name in settings:
        if name not in PIPELINE_SETTINGS:
            raise LoadError(
                f"{source}: a pipeline has no setting {name!r}, only {', '.join(PIPELINE_SETTINGS)}. "
                "Give the others to its steps, in their decorators or their own [models.NAME] tables."
            )


def model_or_pipeline(candidate: object) -> Definition | None:
    return candidate if isinstance(candidate, Pipeline) else definition_of(candidate)


def with_steps(models: Iterable[Definition]) -> list[Definition]:
    """The models and pipelines, and then any other steps of those pipelines, each once."""
    listed = list(models)
    steps = [step for model in listed if isinstance(model, Pipeline) for step in model.steps]
    distinct = list({id(model): model for model in [*listed, *steps]}.values())
    names = [model.signature.name for model in distinct]
    for step in steps:
        if names.count(step.signature.name) > 1:
            raise LoadError(f"Two models are named {step.signature.name!r}. Give one another name.")
    return distinct


def _step_definition(step: object) -> Definition:
    if isinstance(step, Pipeline):
        raise ValueError(f"{step.signature.name!r} is a pipeline too. List its steps instead.")
    if definition := definition_of(step):
        return definition
    raise ValueError(f"{step!r} is not a model. Decorate a function or class with @unbatch.model.")


def _has_no_code(*_: object) -> NoReturn:
    raise TypeError("A pipeline runs in a server or an Engine. Only its steps can be called directly.")
