"""How a model is described in the Open Inference Protocol."""

import contextlib
from typing import Any

import msgspec

from unbatch.models.samples import sample_example
from unbatch.models.settings import ModelSettings
from unbatch.models.shared_inputs import SharedInput
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.codec import write_tensor


def model_metadata(signature: Signature) -> dict[str, Any]:
    def tensor(name: str, spec: TensorSpec, *, optional: bool = False) -> dict[str, Any]:
        parameters = {"spec": str(spec), **({"optional": True} if optional else {})}
        if signature.streams and spec is signature.outputs.get(name):
            parameters["streamed"] = True
        if spec.schema:
            parameters["schema"] = spec.schema  # as text, since a parameter is a scalar
        return {
            "name": name,
            "datatype": spec.datatype.wire_name,
            "shape": spec.shape(-1, {}),
            "parameters": parameters,
        }

    def shared_tensor(shared: SharedInput) -> dict[str, Any]:
        described = tensor(shared.name, shared.spec, optional=not shared.required)
        described["parameters"]["shared"] = True
        return described | {"shape": shared.spec.row_shape({})}

    return {
        "name": signature.name,
        "versions": [signature.version],
        "platform": signature.platform,
        "inputs": [
            tensor(name, spec, optional=name in signature.defaults) for name, spec in signature.inputs.items()
        ]
        + list(map(shared_tensor, signature.shared_inputs.values())),
        "outputs": [tensor(name, spec) for name, spec in signature.reply_outputs.items()],
    }


def model_config(
    signature: Signature, settings: ModelSettings, unbatched_reason: str | None
) -> dict[str, Any]:
    """In Triton's terms. There a positive max_batch_size means that the batch axis comes first."""
    is_batch_first = not any(
        spec.batch_axis for spec in (*signature.inputs.values(), *signature.outputs.values())
    )

    def tensor(name: str, spec: TensorSpec) -> dict[str, Any]:
        kind = "STRING" if spec.datatype.is_string else spec.datatype.wire_name
        dims = spec.row_shape({}) if is_batch_first else spec.shape(-1, {})
        # Triton's tools refuse empty dims, and this is how its configs write a scalar.
        shape = {"dims": dims} if dims else {"dims": [1], "reshape": {"shape": []}}
        return {"name": name, "data_type": f"TYPE_{kind}", **shape}

    batching: dict[str, Any] = {"preferred_batch_size": settings.allowed_batch_sizes}
    if settings.batch_timeout_micros is not None:
        batching["max_queue_delay_microseconds"] = settings.batch_timeout_micros
    sequences = {"sequence_batching": {"max_sequence_idle_microseconds": settings.max_sequence_idle_micros}}
    unbatched = {"unbatched_reason": {"string_value": unbatched_reason}}
    return {
        "name": signature.name,
        "platform": signature.platform,
        "backend": settings.backend,
        "max_batch_size": settings.max_rows if is_batch_first else 0,
        "input": [
            tensor(name, spec) | {"optional": name in signature.defaults}
            for name, spec in signature.inputs.items()
        ],
        "output": [tensor(name, spec) for name, spec in signature.reply_outputs.items()],
        "instance_group": [
            {"count": settings.workers, "kind": "KIND_GPU" if settings.backend == "cupy" else "KIND_CPU"}
        ],
        **({"model_transaction_policy": {"decoupled": True}} if signature.streams else {}),
        **({"parameters": unbatched} if unbatched_reason else {}),
        **(sequences if signature.state else {} if unbatched_reason else {"dynamic_batching": batching}),
    }


def example_body(signature: Signature) -> dict[str, Any] | None:
    """An infer request that works, or None if the model's example holds bytes that JSON can't."""
    example = sample_example(signature)
    parameters = signature.parameters_in(example)
    with contextlib.suppress(ValueError):
        specs = signature.inputs.items()
        inputs = msgspec.to_builtins(
            [write_tensor(name, example[name], spec.datatype, None) for name, spec in specs]
        )
        return {"inputs": inputs, "parameters": parameters} if parameters else {"inputs": inputs}
    return None
