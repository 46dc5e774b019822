"""What `unbatch check` prints about a model."""

from collections.abc import Sequence

from unbatch.checking.batch_times import time_batches
from unbatch.checking.independence import Finding, Verdict
from unbatch.checking.sampling import Samples
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.request import Request

_HEADLINES = {
    Finding.INDEPENDENT: "Independent.",
    Finding.DEPENDENT: "DEPENDENT: a caller's answer depends on its neighbours.",
    Finding.INCONCLUSIVE: "Inconclusive.",
    Finding.UNCHECKED: "Could not be checked.",
}
_ADVICE = {
    Finding.DEPENDENT: "Usual causes: statistics over the batch, padding with no mask, dynamic quantization.",
    Finding.INCONCLUSIVE: "Give it more varied rows with --inputs PATH.",
    Finding.UNCHECKED: "If the samples are at fault, give it four or more real rows with --inputs FILE.",
}


def describe_samples(samples: Samples, source: str) -> str:
    counts = {
        f"from {source}": len(samples.alone) - samples.made_up,
        "made up": samples.made_up,
        "refused by the model": len(samples.refusals),
    }
    return "sample rows: " + (
        ", ".join(f"{count} {what}" for what, count in counts.items() if count) or "none"
    )


def print_changes(changes_by_output: dict[str, dict[str, float]]) -> None:
    if changes_by_output:
        width = max(map(len, ["Change from alone", *changes_by_output]))
        arrangements = next(iter(changes_by_output.values()))
        print(f"  {'Change from alone':{width}}" + "".join(f"{name:>12}" for name in arrangements))
        for output, changes in changes_by_output.items():
            print(f"  {output:{width}}" + "".join(f"{_percent(change):>12}" for change in changes.values()))
        print()


def print_verdict(verdict: Verdict) -> None:
    for line in (_HEADLINES[verdict.finding], str(verdict), _ADVICE.get(verdict.finding)):
        if line:
            print(f"  {line}")
    print(flush=True)


def _percent(share: float) -> str:
    return "<0.001%" if 0 < share < 1e-5 else f"{100 * share:.3g}%"


async def print_costs(trials: Trials, rows: Sequence[Request]) -> None:
    print(f"  {'Batch size':>10}{'ms/batch':>12}{'rows/s':>12}{'gain':>8}")
    first_rate = 0.0
    try:
        async for size, duration_s in time_batches(trials, rows):
            rate = size / duration_s
            first_rate = first_rate or rate
            print(
                f"  {size:>10}{duration_s * 1e3:>12.2f}{rate:>12,.0f}{rate / first_rate:>7.1f}x", flush=True
            )
    except TrialFailed as error:
        print(f"  The next size failed: {error}")
    print()
