"""Keeps a batch's draws from the global generators apart from everyone else's."""

import random

import numpy as np
from numpy.random.mtrand import set_bit_generator

from reverie.envs.hosted.randomness import set_generators_aside


class OwnGenerators:
    """In `with`, `np.random` and `random` go on where they left off. `restore_generators` gives the caller's back."""

    def __init__(self, seed: int) -> None:
        self._numpy, self._python_state = np.random.MT19937(seed), random.Random(seed).getstate()

    def __enter__(self) -> None:
        set_generators_aside()
        set_bit_generator(self._numpy)
        random.setstate(self._python_state)

    def __exit__(self, *_: object) -> None:
        self._python_state = random.getstate()
