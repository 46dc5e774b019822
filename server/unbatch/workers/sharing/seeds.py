"""In a template: the random generators that each forked worker must seed anew, as a fresh one would.

One that a library gave a fixed seed is left alone, since a model's answers may depend on it.
"""

import random
import sys
from typing import Any

_MOST_BITS_OF_A_CHOSEN_SEED = 64  # NumPy takes 128 from the system


class Generators:
    """Make it before any library is imported."""

    def __init__(self) -> None:
        self._of_python: set[random.Random] = set()  # the module's own one is seeded by os.fork()
        self._of_numpy: list[Any] = []
        self._seed = seed = random.Random.seed

        def note_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            (self._of_python.add if a is None else self._of_python.discard)(generator)
            seed(generator, a, version)

        random.Random.seed = note_seed  # type: ignore[method-assign, assignment]

    def look_among(self, new_objects: list[object]) -> None:
        if numpy_random := sys.modules.get("numpy.random"):
            self._of_numpy += [
                each
                for each in new_objects
                if issubclass(type(each), numpy_random.BitGenerator) and _is_seeded_by_the_system(each)
            ]

    def seed_anew(self) -> None:
        random.Random.seed = self._seed  # type: ignore[method-assign]
        for generator in self._of_python:
            generator.seed()
        for bits in self._of_numpy:
            bits.__init__()
        if torch := sys.modules.get("torch"):  # its generator is made in C++, out of sight
            torch.default_generator.seed()


def _is_seeded_by_the_system(bits: Any) -> bool:
    entropy = getattr(bits._seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > _MOST_BITS_OF_A_CHOSEN_SEED
