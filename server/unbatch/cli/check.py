"""`unbatch check`."""

import argparse
import signal
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import uvloop

from unbatch.api.protocols.v2_metadata import model_metadata
from unbatch.checking.independence import Finding, IndependenceCheck
from unbatch.checking.rows import single_rows
from unbatch.checking.trials import Trials
from unbatch.cli.check_report import describe_samples, print_changes, print_costs, print_verdict
from unbatch.cli.config import add_model_arguments, read_config
from unbatch.cli.step_rows import rows_by_step
from unbatch.engine.loading.repository import Repository
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.engine.plans.plan import Plan
from unbatch.engine.served import ServedModel
from unbatch.models.errors import LoadError
from unbatch.models.request import Request
from unbatch.models.samples import sample_example
from unbatch.models.signature import Signature
from unbatch.models.validation import example_request
from unbatch.workers.model_worker import ModelWorker
from unbatch_client.commands import add_charset_argument
from unbatch_client.errors import InvalidArgument
from unbatch_client.files.reader import INPUT_FORMATS, InputFile, UnreadableFile
from unbatch_client.metadata import ModelMetadata

_MAX_FILE_ROWS = 32
_DEPENDENT, _UNCHECKED = 1, 2  # exit codes


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    try:
        findings = uvloop.run(_check_all(read_config(arguments)[0], arguments.inputs, arguments.charset))
    except (LoadError, UnreadableFile) as error:
        print(error, file=sys.stderr)
        return _UNCHECKED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if Finding.DEPENDENT in findings:
        return _DEPENDENT
    return 0 if set(findings) <= {Finding.INDEPENDENT} else _UNCHECKED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="unbatch check",
        usage="%(prog)s [TARGET ...] [--inputs FILE] [--config FILE] [--init NAME=VALUE] [--SETTING VALUE]",
        description="Tests whether a model's answers depend on the other rows of a batch, and times each "
        "batch size. Exits with 1 if they do, and with 2 if the check could not tell.",
        allow_abbrev=False,
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="As for `unbatch serve`.")
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="PATH",
        help=f"{INPUT_FORMATS}. Its first {_MAX_FILE_ROWS} rows are the samples. "
        "Default: the model's example, or rows made up from its spec.",
    )
    add_charset_argument(parser)
    add_model_arguments(parser)
    return parser


async def _check_all(plan: Plan, inputs: Path | None, charset: str | None) -> list[Finding]:
    repository = Repository()
    # Without these, loading would run the check already.
    await repository.load(replace(plan, overrides={"check_independence": False, "workers": 1}))
    try:
        samples = await _given_samples(repository, inputs, charset)
        return [
            await _check(model, *samples.get(name, ([], "its example")))
            for name, model in repository.loaded.items()
            if isinstance(model, ServedModel)
        ]
    finally:
        await repository.stop()


async def _given_samples(
    repository: Repository, inputs: Path | None, charset: str | None
) -> dict[str, tuple[list[Request], str]]:
    """Rows and their source, by model. A step gets what its pipeline makes of the file or the example."""
    samples: dict[str, tuple[list[Request], str]] = {}
    for model in (
        each for main in repository.main_models for each in repository.versions_of(main.signature.name)
    ):
        signature = model.worker_signature if isinstance(model, ServedModel) else model.signature
        rows, source = _read_rows(inputs, charset, signature) if inputs else ([], "its pipeline's example")
        if not isinstance(model, ServedPipeline):
            samples |= {signature.address: (rows, source)} if inputs else {}
            continue
        if not inputs and signature.example is not None:
            example = example_request(signature, signature.example)
            rows = list(islice(single_rows(signature, example), _MAX_FILE_ROWS))
        heard = await rows_by_step(model, rows)
        for step in model.steps:
            if inputs or step.signature.example is None:
                samples[step.signature.address] = heard[step.signature.name], source
    return samples


async def _check(model: ServedModel, given: list[Request], source: str) -> Finding:
    async with model.workers.borrow() as worker:  # a step may still be busy with its pipeline's rows
        worker.on_exit = None  # a crash is reported here, and needs no replacement
        return await _check_on(worker, model, given, source)


async def _check_on(worker: ModelWorker, model: ServedModel, given: list[Request], source: str) -> Finding:
    signature = model.worker_signature
    trials = Trials(worker, signature, model.settings)
    check = IndependenceCheck(trials)
    verdict = await check.on_made_up_rows(given)

    print(f"Model {signature.address!r}: {describe_samples(check.samples, source)}\n")
    print_changes(check.largest_changes())
    print_verdict(verdict)
    if check.samples.alone and worker.is_alive:
        await print_costs(trials, list(check.samples.alone))
    return verdict.finding


def _read_rows(path: Path, charset: str | None, signature: Signature) -> tuple[list[Request], str]:
    """The first rows of the file, with the example's parameters, and the file's description."""
    parameters = signature.parameters_in(sample_example(signature))
    file = InputFile(path, ModelMetadata.from_json(model_metadata(signature)), charset=charset)
    try:
        rows = [example_request(signature, row | parameters) for row in islice(file, _MAX_FILE_ROWS)]
    except InvalidArgument as error:
        raise LoadError(f"{path}: {error}") from None
    if not rows:
        raise LoadError(f"{path} has no rows.")
    return [single for row in rows for single in single_rows(signature, row)], str(file)
