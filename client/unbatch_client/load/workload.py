"""The requests of a load test. All are encoded beforehand, so that sending one is a single write."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tqdm import tqdm

from unbatch_client.client import Client
from unbatch_client.commands import takes_binary, trusting
from unbatch_client.errors import InvalidArgument, ModelError, UnbatchError
from unbatch_client.files.reader import InputFile
from unbatch_client.load.arguments import Options
from unbatch_client.load.errors import LoadError, NeedsRealInputs
from unbatch_client.load.example import ExampleRows
from unbatch_client.load.generated import RandomRows
from unbatch_client.load.verify import Outputs, Verifier
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Pack
from unbatch_client.retries import BRIEF_RETRIES
from unbatch_client.stacking import RowStacker, size_in_bytes
from unbatch_client.transport.endpoint import Endpoint
from unbatch_client.wire.codec import Parameter, encode_request
from unbatch_client.wire.json_rows import json_rows

GENERATED_SAMPLES = 256
FILE_SAMPLES = 100_000
# Unless --samples asks for more.
MAX_SAMPLE_BYTES = 128 << 20


@dataclass(frozen=True)
class Workload:
    endpoint: Endpoint
    requests: list[bytes]  # sent in order, over and over
    row_counts: list[int]
    encoding: str
    description: str
    verifier: Verifier | None
    is_streamed: bool = False


def prepare(options: Options) -> Workload:
    """Asks the server about the model, builds the requests, and tries them without load."""
    try:
        return _prepare(options)
    except NeedsRealInputs:
        # Random bytes are no JPEG, for one. If the example fails too, the first failure says what to do.
        if not (options.dims or options.values):
            with contextlib.suppress(LoadError):
                return _prepare(replace(options, example=True))
        raise


def _prepare(options: Options) -> Workload:
    try:
        tls = trusting(options.ca_file)
        endpoint = Endpoint(options.url, options.api_key, tls)
        with Client(options.url, api_key=options.api_key, tls=tls, retries=2) as client:
            model = client.metadata(options.model)
            encoding = options.encoding or ("binary" if takes_binary(client) else "json")
    except ValueError as error:
        raise LoadError(str(error)) from None
    example = ExampleRows(endpoint, options.model, model, options.timeout_s) if options.example else None
    if example:
        options = replace(options, parameters=[*example.parameters.items(), *options.parameters])
    packs, description = _samples(options, model, example)
    binary = encoding == "binary"
    with Client(
        options.url, api_key=options.api_key, tls=tls, retries=BRIEF_RETRIES, binary=binary
    ) as client:
        # A first request that fails says more, and sooner, than a run made of errors.
        first_answer = _ask_alone(client, options, packs[0])
        verifier = _verifier(client, options, packs, first_answer) if options.verify else None
    parameters: dict[str, Parameter] = dict(options.parameters)
    if options.send_deadline:
        parameters["timeout"] = math.ceil(options.deadline_ms * 1000)
    bodies = (encode_request(pack.inputs, parameters, binary=binary) for pack in packs)
    # A stream is one row, and only whole answers are compared.
    is_streamed = model.streams and options.rows == 1 and not options.verify
    requests = [
        bytes(endpoint.infer(options.model, [body], json_length, is_streamed=is_streamed))
        for body, json_length in bodies
    ]
    row_counts = [pack.row_count for pack in packs]
    return Workload(endpoint, requests, row_counts, encoding, description, verifier, is_streamed)


def _samples(options: Options, model: ModelMetadata, example: ExampleRows | None) -> tuple[list[Pack], str]:
    most_rows = model.max_request_rows if model.is_batched else 1
    if most_rows and options.rows > most_rows:
        raise LoadError(
            f"--rows is {options.rows}, but {model.name!r} takes at most {most_rows} in a request."
        )
    source: InputFile | ExampleRows | RandomRows
    rows: Iterable[object]
    if options.inputs:
        source = rows = InputFile(options.inputs, model, charset=options.charset)
        count = options.samples or FILE_SAMPLES
    else:
        source = example or RandomRows(model, dict(options.dims), dict(options.values), options.seed)
        rows = source.in_groups_of(options.rows)
        count = options.samples or GENERATED_SAMPLES
    max_bytes = math.inf if options.samples else MAX_SAMPLE_BYTES
    packs = list(itertools.islice(_packs(model, rows, options.rows, max_bytes), count))
    if not packs:
        raise LoadError(f"{options.inputs} holds no rows.")
    return packs, f"{len(packs):,} sample{'s' * (len(packs) > 1)}, {source}"


def _packs(model: ModelMetadata, rows: Iterable[object], rows_each: int, max_bytes: float) -> Iterator[Pack]:
    def finished_packs() -> list[Pack]:
        return [replace(pack, inputs=model.arrays(pack.inputs)) for pack in stacker.take_finished()]

    stacker = RowStacker(model, rows_each, max_bytes=math.inf)
    total_bytes = 0
    for row in rows:
        stacker.add(row)
        for pack in finished_packs():
            yield pack
            total_bytes += size_in_bytes(pack.inputs)
        if total_bytes > max_bytes:
            return
    stacker.flush()
    yield from finished_packs()


def _ask_alone(client: Client, options: Options, pack: Pack) -> Outputs:
    timeout_micros = math.ceil(options.timeout_s * 1e6)
    try:
        result = client.infer(
            options.model, pack.inputs, parameters=dict(options.parameters), timeout_micros=timeout_micros
        )
    except UnbatchError as error:
        source = options.inputs or ("the model's example" if options.example else "the generated inputs")
        text = f"Without any load, {pack} of {source} failed: {error}"
        if options.inputs or options.example or not isinstance(error, InvalidArgument | ModelError):
            raise LoadError(text) from None
        raise NeedsRealInputs(f"{text} Shape the inputs with --dim and --values, or give --inputs.") from None
    # The SDK parses JSON outputs, but replies under load are compared as they came.
    return {name: json_rows(value) if isinstance(value, list) else value for name, value in result.items()}


def _verifier(client: Client, options: Options, packs: list[Pack], first_answer: Outputs) -> Verifier:
    progress = tqdm(packs, "Answers alone", unit="request", leave=False, disable=None)
    verifier = Verifier([_ask_alone(client, options, pack) for pack in progress], options.tolerance)
    if difference := verifier.difference(0, first_answer):
        raise LoadError(
            f"--verify needs a model that repeats itself, but asked twice without load, {difference}. "
            "For small differences, raise --tolerance."
        )
    if not verifier.can_tell_inputs_apart():
        raise LoadError(
            "Every input gets the same answer, so --verify couldn't see rows being mixed up. "
            "Vary the inputs with --values or --inputs."
        )
    return verifier
