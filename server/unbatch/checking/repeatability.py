"""Whether a model gives the same answer each time, which a response cache relies on."""

from contextlib import suppress
from itertools import cycle, islice

from unbatch.batching.unbatch import Outputs
from unbatch.checking.made_up import made_up_neighbours
from unbatch.checking.rows import single_rows
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.request import Request
from unbatch.models.samples import sample_example
from unbatch.models.validation import example_request
from unbatch.workers.version import difference
from unbatch_client.errors import InvalidArgument

_ROWS = 4
_MOST_RUNS = 32  # a model that tosses a coin for each row passes once in 2**28 times
_ENOUGH_S = 1.0


async def unsteady_output(trials: Trials) -> str | None:
    """An output that changes for the same inputs. Rows take turns, so that state has something to keep."""
    signature = trials.signature
    rows: list[Request] = []
    with suppress(InvalidArgument):
        rows += islice(single_rows(signature, example_request(signature, sample_example(signature))), _ROWS)
        rows += islice(made_up_neighbours(signature, rows[0]), _ROWS - len(rows)) if rows else ()
    first_answers: dict[Request, Outputs] = {}  # empty for a row that the model refuses
    for run, row in enumerate(islice(cycle(rows), _MOST_RUNS)):
        if run >= 2 * len(rows) and trials.spent_s > _ENOUGH_S:
            break
        if row in first_answers and not first_answers[row]:
            continue
        try:
            (answer,) = await trials.run([row])
        except TrialFailed as error:
            first_answers[row] = {}
            if error.failure.lost_worker:
                break
            continue
        first = first_answers.setdefault(row, answer)
        for name in first:
            if name not in answer or difference(first[name], answer[name]):
                return name
    return None
