import asyncio
import time
from pathlib import Path

import numpy as np

import unbatch


@unbatch.model(inputs={"n": "int64"}, outputs={"tick": "int64"}, max_stream_chunks=500)
class Countdown:
    def start(self, n, *, stride: int = 1, fail_at: int = -1, slow: bool = False):
        if n > 1000:
            raise unbatch.InvalidArgument("n is too large.")
        return int(n), stride, fail_at, slow

    def step(self, states):
        if any(n == fail_at for n, _, fail_at, _ in states):
            raise ValueError("Unlucky.")
        time.sleep(0.002 * any(slow for *_, slow in states))
        ticks = np.array([n for n, *_ in states])
        return ticks, [(n - stride, stride, *rest) if n > stride else None for n, stride, *rest in states]


@unbatch.model(
    inputs={"text": "str"}, outputs={"word": "str", "sound": "int8[samples]", "note": "json"}, per_row=True
)
async def speak(text, *, samples: int = 1, pause_s: float = 3600, log: str = ""):
    """A word's sound has `samples` for each letter. It pauses at "...", by default for good."""
    try:
        for at, word in enumerate(text.split()):
            await asyncio.sleep(pause_s * (word == "..."))
            if word == "!":
                raise ValueError("Unspeakable.")
            yield {"word": word, "sound": np.full(samples * len(word), at % 100), "note": {"at": at}}
    finally:
        if log:
            Path(log).write_text(str(at))


@unbatch.model(
    inputs={"x": "float32[2,n]", "word": "str"}, outputs={"sum": "float32[n]"}, defaults={"word": ""}
)
def add(x, word, *, scale: float = 1):
    return x.sum(axis=1) * scale
