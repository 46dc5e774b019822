"""Replays behaviour recorded from TensorFlow. tests/data/tf-cases/README.md describes the format."""

import asyncio
import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.support.virtual_clock import now_ms, run_virtually, sleep_until
from unbatch import UnbatchError, ops

FOLDER = Path(os.environ.get("TF_CASES") or Path(__file__).parents[1] / "data" / "tf-cases")
CASES = [
    pytest.param(case, id=f"{path.stem}-{case['name']}")
    for path in sorted(FOLDER.glob("*.json"))
    for case in json.loads(path.read_text(encoding="utf-8"))["cases"]
]
assert CASES, f"There are no cases in {FOLDER}"


def dtype_named(name):
    return np.dtypes.StringDType() if name == "string" else np.dtype(name)


def decode(recorded):
    if isinstance(recorded, list):
        return [decode(item) for item in recorded]
    return np.array(recorded["data"], dtype_named(recorded["dtype"])).reshape(recorded["shape"])


def encode(value):
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    dtype = "string" if value.dtype.kind == "T" else value.dtype.name
    return {"dtype": dtype, "shape": list(value.shape), "data": value.ravel().tolist()}


def reject(x):
    raise ops.InvalidArgument("The function refuses this batch.")


FUNCTIONS = {
    "double": lambda x: [x * 2],
    "slow_double": lambda x: [x * 2],
    "add": lambda x, captured: [x + captured],
    "swap": lambda first, second: [second, first],
    "flatten_rows": lambda x: [x.reshape(len(x), -1)],
    "drop_last_row": lambda x: [x[:-1]],
    "repeat_rows": lambda x: [np.concatenate([x, x])],
    "first_element": lambda x: [x.flat[0]],
    "reject": reject,
}


class Replay:
    """Has a method for each recorded op, which takes its attributes and inputs and gives its outputs.

    Each step makes its op afresh, so it is the op's name alone that ties one step to the next.
    """

    def __init__(self):
        self.batches = []
        self.array = None

    async def run(self, case):
        steps = [self.step(case, step) for step in case["steps"]]
        if any("at_ms" in step for step in case["steps"]):
            return await asyncio.gather(*steps)
        return [await step for step in steps]

    async def step(self, case, step):
        attrs = case["attrs"] | step.get("attrs", {})
        if "dtype" in attrs:
            attrs["dtype"] = dtype_named(attrs["dtype"])
        if "at_ms" in step:
            attrs["name"] = step.get("node", "the_only_node")
            await sleep_until(step["at_ms"])
        # TensorFlow requires this attribute of Batch, and never reads it.
        attrs.pop("grad_timeout_micros", None)
        inputs = {name: decode(value) for name, value in step["inputs"].items()}
        try:
            outcome = {"outputs": await getattr(self, step.get("op", case["op"]))(attrs, **inputs) or {}}
        except UnbatchError as error:
            outcome = {"error": type(error).__name__}
        if "at_ms" in step:
            outcome["done_ms"] = now_ms() // 100 * 100
        return outcome

    async def Pack(self, attrs, values):
        return {"output": ops.stack(values, **attrs)}

    async def Unpack(self, attrs, value):
        return {"output": ops.unstack(value, **attrs)}

    async def Batch(self, attrs, in_tensors):
        return (await ops.Batch(**attrs)(*in_tensors))._asdict()

    async def Unbatch(self, attrs, **inputs):
        return {"unbatched_tensor": await ops.Unbatch(**attrs)(**inputs)}

    async def UnbatchGrad(self, attrs, **inputs):
        return {"batched_grad": await ops.UnbatchGrad(**attrs)(**inputs)}

    async def RoundTrip(self, attrs, x, grad):
        unbatch_attrs = {"name": attrs["name"], "timeout_micros": attrs.pop("timeout_micros")}
        (batch,), index, id = await ops.Batch(**attrs)(x)
        doubled = batch * 2
        return {
            "unbatched_tensor": await ops.Unbatch(**unbatch_attrs)(doubled, index, id),
            "batched_grad": await ops.UnbatchGrad(name=attrs["name"])(doubled, index, grad, id),
        }

    async def BatchFunction(self, attrs, in_tensors, captured_tensors=()):
        function_name = attrs.pop("f")

        @ops.batch_function(**attrs)
        async def function(*tensors):
            self.batches.append(encode(tensors[: len(in_tensors)]))
            if function_name == "slow_double":
                await asyncio.sleep(0.9)
            return FUNCTIONS[function_name](*tensors)

        return {"out_tensors": await function(*in_tensors, captured_tensors=captured_tensors)}

    async def TensorArrayV3(self, attrs, size):
        self.array = ops.TensorArray(size=size, **attrs)

    async def TensorArraySplitV3(self, attrs, **inputs):
        self.array.split(**inputs, **attrs)

    async def TensorArrayWriteV3(self, attrs, **inputs):
        self.array.write(**inputs, **attrs)

    async def TensorArrayReadV3(self, attrs, index):
        return {"value": self.array.read(index, **attrs)}

    async def TensorArrayConcatV3(self, attrs):
        return self.array.concat(**attrs)._asdict()

    async def TensorArraySizeV3(self, attrs):
        return {"size": np.int32(self.array.size())}

    async def TensorArrayCloseV3(self, attrs):
        self.array.close()


def number_ids_by_step(outcomes):
    """Rewrites Batch's ids as the recordings do."""
    batched = {at: o["outputs"] for at, o in enumerate(outcomes, 1) if "id" in o.get("outputs", {})}
    position_of = {outputs["id"]: at for at, outputs in batched.items()}
    for outputs in batched.values():
        outputs["id"] = np.int64(position_of[outputs["id"]])
        for row in outputs["batch_index"]:
            row[0] = position_of[row[0]]


@pytest.mark.parametrize("case", CASES)
def test_recorded_case(case):
    replay = Replay()
    outcomes = run_virtually(replay.run(case))

    number_ids_by_step(outcomes)
    for outcome in outcomes:
        if "outputs" in outcome:
            outcome["outputs"] = {name: encode(value) for name, value in outcome["outputs"].items()}
    expected = [dict(step.get("instead", step["tf"])) for step in case["steps"]]
    if "quirk" in case:
        for outcome in outcomes + expected:
            outcome.pop("done_ms", None)
    elif "batches" in case:
        assert replay.batches == case["batches"]
    assert outcomes == expected
