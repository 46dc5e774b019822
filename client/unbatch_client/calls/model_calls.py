"""The calls that describe or run a model, made with one client's settings."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from unbatch_client.calls.catalog import Catalog
from unbatch_client.calls.inference import Inference
from unbatch_client.calls.sending import Call, get_json
from unbatch_client.deadline import Deadline
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, ModelError, TooLarge, UnbatchError
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Answers, Pack
from unbatch_client.result import Result
from unbatch_client.retries import Retries
from unbatch_client.transport.endpoint import Endpoint
from unbatch_client.transport.messages import Reply
from unbatch_client.wire.codec import Parameter
from unbatch_client.wire.shape_groups import NAMED_ROW

# One bad row can cause these. Any other error would come whichever rows were sent.
ROW_ERRORS = (InvalidArgument, TooLarge, ModelError, DeadlineExceeded)


class ModelCalls:
    def __init__(self, endpoint: Endpoint, max_retries: int | None, binary: bool) -> None:
        if max_retries is not None and max_retries < 0:
            raise ValueError(f"retries is {max_retries}. Give 0 or more.")
        self._catalog = Catalog(endpoint)
        self._max_retries = max_retries
        self._binary = binary

    def infer(
        self,
        model: str,
        inputs: object,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        deadline: Deadline,
    ) -> Call[Result]:
        return self._inference(model, parameters, outputs, deadline).infer(inputs)

    def open_stream(
        self,
        model: str,
        inputs: object,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        deadline: Deadline,
    ) -> Call[Reply]:
        retries = Retries(self._max_retries, deadline)
        inference = Inference(
            self._catalog, model, parameters, outputs, retries, binary=self._binary, is_streamed=True
        )
        return inference.open_stream(inputs)

    def infer_pack(
        self,
        model: str,
        pack: Pack,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        timeout_micros: int | None,
        keep_going: bool,
    ) -> Call[Answers]:
        """With `keep_going`, a pack that fails is sent again in parts, until each bad row is alone."""
        answers, unsent = [], [pack]
        while unsent:
            part = unsent.pop()
            try:
                if part.refusal:
                    raise part.refusal
                inference = self._inference(model, parameters, outputs, Deadline.within_map(timeout_micros))
                answers.append((part, (yield from inference.convert_and_infer(part.inputs))))
            except ROW_ERRORS as error:
                if not keep_going:
                    raise
                if part.row_count == 1:
                    answers.append((part, Result.failed(error)))
                else:
                    unsent += reversed(_split(part, error))
        return answers

    def metadata(self, model: str, deadline: Deadline) -> Call[ModelMetadata]:
        return self._catalog.fetch_metadata(model, Retries(self._max_retries, deadline))

    def keeps_rows_apart(self, model: str, deadline: Deadline) -> Call[bool]:
        """Whether rows may share a request. Without an answer they may not, which is right for any model."""
        try:
            return (yield from self._catalog.keeps_rows_apart(model, Retries(0, deadline)))
        except UnbatchError:
            return False

    def server_metadata(self, deadline: Deadline) -> Call[dict[str, Any]]:
        return get_json(self._catalog.endpoint, "/v2", Retries(self._max_retries, deadline))

    def _inference(
        self,
        model: str,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        deadline: Deadline,
    ) -> Inference:
        is_in_sequence = bool(parameters and parameters.get("sequence_id"))
        retries = Retries(self._max_retries, deadline, may_run_twice=not is_in_sequence)
        return Inference(self._catalog, model, parameters, outputs, retries, binary=self._binary)


def _split(pack: Pack, error: UnbatchError) -> list[Pack]:
    """Halves a pack. A row that the error names goes alone, since each failure may cost a worker."""
    cuts = {0, pack.row_count // 2, pack.row_count}
    if (named := NAMED_ROW.search(str(error))) and (row := int(named[1])) < pack.row_count:
        cuts |= {row, row + 1}
    return [pack.part(start, stop) for start, stop in itertools.pairwise(sorted(cuts))]
