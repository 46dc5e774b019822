"""Fuzzes the decoders. It needs `pip install atheris`. Add what it finds to test_decoder.py.

python -m tests.system.fuzz_decoder CORPUS_FOLDER -max_total_time=300
"""

import contextlib
import copy
import json
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["unbatch", "unbatch_client"]):
    from tests.system.bodies import AWKWARD, places
    from tests.system.decoding import SAMPLES, count_acceptances

END_OF_JSON = b"\xfe"  # never part of UTF-8
WORDS = [
    *(f'"{name}"' for name in ("BOOL", "UINT8", "INT64", "FP16", "BF16", "BYTES", "NaN", "b64", "id")),
    *(f'"{name}":' for name in ("timeout_micros", "binary_data_size", "classification", "parameters")),
    *("NaN", "-Infinity", "null", "true", "1e999", "1e39", "2147483647", "9" * 20, "9" * 400, "[]", "{}"),
    *(r"\ud800", r"\u0000", ",0", ",2147483647"),
]


def mutate(data, max_size, seed):
    """Changing bytes nearly always breaks the JSON, so this more often changes a value in it."""
    rng = random.Random(seed)
    text, *rest = data.partition(END_OF_JSON)
    with contextlib.suppress(ValueError, IndexError, RecursionError):
        message = json.loads(text)
        (parent, key), (donor, donor_key) = (rng.choice(places(message)) for _ in range(2))
        value = copy.deepcopy(rng.choice([donor[donor_key], *rng.sample(AWKWARD, 2)]))
        parent[key] = rng.choice([value, value, [value], [parent[key], value], []])
        if rng.random() < 0.8:
            return b"".join([json.dumps(message).encode(), *rest])[:max_size]
    return atheris.Mutate(data, max_size)


def fuzz(data):
    text, has_binary, binary = data.partition(END_OF_JSON)
    count_acceptances(text + binary, len(text) if has_binary else None)


if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for at, (body, cut) in enumerate(SAMPLES):
        (corpus / f"sample-{at}").write_bytes(body if cut is None else body[:cut] + END_OF_JSON + body[cut:])
    dictionary = corpus.with_suffix(".dict")
    dictionary.write_text(
        "".join('"\\x' + word.encode().hex(" ").replace(" ", "\\x") + '"\n' for word in WORDS)
    )
    atheris.Setup(
        [*sys.argv, f"-dict={dictionary}", f"-artifact_prefix={corpus}-"], fuzz, custom_mutator=mutate
    )
    atheris.Fuzz()
