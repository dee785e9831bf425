"""Seeds the generators that `reset(seed=...)` does not reach: NumPy's and Python's global ones, and the spaces'.

Each instance has its own state of the global generators, so that neither other instances nor the caller's code
change what it draws. An instance holds the generators from one of its calls until another needs them, or until
`restore_generators`, because swapping Python's takes longer than a step of a small environment.
"""

import contextlib
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import gymnasium
import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from reverie.envs.hosted.checked import CheckedEnv, StepResult
from reverie.spaces.data import Observation

WORLD_SEED = 0  # for imports and constructors, so that all instances in all processes are alike
COMPARED_NUMBERS = 100_000
WATCHED_CALLS = 200  # an instance that has not drawn from Python's generator by then is no longer swapped for
_DERIVED = "_reverie_generators"  # an attribute of the environment

Result = TypeVar("Result")


class _Loan:
    """The caller's generators, and the instances that have had them since."""

    def __init__(self) -> None:
        self._numpy, self._numpy_state = get_bit_generator(), np.random.get_state(legacy=False)
        self._python_state = random.getstate()
        self.holder: SeededEnv | None = None
        self.borrowers: set[SeededEnv] = set()

    def repay(self) -> None:
        set_bit_generator(self._numpy)
        np.random.set_state(self._numpy_state)
        random.setstate(self._python_state)


_loan: _Loan | None = None
_seeded_positions: dict[int, Any] = {}  # by the id of a space, which instances often share


def restore_generators() -> None:
    """Gives the caller's global generators back, as they were."""
    global _loan
    loan, _loan = _loan, None
    if loan is not None:
        state = random.getstate()
        for borrower in loan.borrowers:
            if borrower is loan.holder or not borrower.is_swapped:
                borrower.python_state = state
        loan.repay()


def set_generators_aside() -> None:
    """Frees the global generators for any use, until `restore_generators`."""
    global _loan
    if _loan is None or _loan.borrowers:
        restore_generators()
        _loan = _Loan()


@contextlib.contextmanager
def world_seeded() -> Iterator[None]:
    restore_generators()
    loan = _Loan()
    set_bit_generator(np.random.MT19937(WORLD_SEED))
    np.random.seed(WORLD_SEED)
    random.seed(WORLD_SEED)
    try:
        yield
    finally:
        restore_generators()
        loan.repay()


def note_derived_generators(env: Any) -> None:
    """Call it just after the constructor. Generators that it seeded from the global ones are alike in all instances."""
    is_untouched = (
        np.random.random() == np.random.RandomState(WORLD_SEED).random()
        and random.random() == random.Random(WORLD_SEED).random()
    )
    if isinstance(env, gymnasium.Env) and not is_untouched:
        holders = [env.unwrapped, *vars(env.unwrapped).values()]
        values = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
        kinds = (np.random.Generator, np.random.RandomState, random.Random)
        vars(env.unwrapped)[_DERIVED] = [value for value in values if type(value) in kinds and not _is_global(value)]


def _is_global(generator: Any) -> bool:
    return generator is np.random.random.__self__ or generator is random.random.__self__  # type: ignore[attr-defined]


def _reseed(generator: Any, seed: list[int]) -> None:
    """In place, since other objects may hold it too."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(str(seed) if isinstance(generator, random.Random) else seed)


def array_digests(env: Any) -> dict[str, int]:
    """Of the arrays that an environment holds as attributes."""
    attributes = getattr(getattr(env, "unwrapped", env), "__dict__", {})
    arrays = {name: own for name, own in attributes.items() if type(own) is np.ndarray and not own.dtype.hasobject}
    return {name: zlib.crc32(array.flat[:COMPARED_NUMBERS].tobytes()) for name, array in arrays.items()}


class SeededEnv(CheckedEnv):
    """An instance of a user's environment, which may draw from any generator."""

    def __init__(self, env: gymnasium.Env[Any, Any], *arguments: Any) -> None:
        super().__init__(env, *arguments)
        self._numpy, self.python_state = np.random.MT19937(WORLD_SEED), random.Random(WORLD_SEED).getstate()
        self.is_swapped, self._calls_to_watch = True, WATCHED_CALLS
        self._is_new, self._derived = (
            True,
            vars(env.unwrapped).get(_DERIVED, ()) if isinstance(env, gymnasium.Env) else (),
        )

    def reset(self, seed: int) -> Observation:
        self._borrow()
        set_bit_generator(self._numpy)
        np.random.seed(seed)
        random.seed(seed)
        self._seed_spaces(seed)
        for index, generator in enumerate(self._derived):
            _reseed(generator, [seed, index + 1])
        return self._watched(super().reset, seed) if self._calls_to_watch else super().reset(seed)

    def receive(self) -> StepResult:
        if _loan is None or _loan.holder is not self:
            self._borrow()
        # On every step: it drops a spare normal number, and that must not depend on where the run pauses.
        set_bit_generator(self._numpy)
        return self._watched(super().receive) if self._calls_to_watch else CheckedEnv.receive(self)

    def close(self) -> None:
        restore_generators()
        super().close()

    def _borrow(self) -> None:
        global _loan
        loan = _loan = _loan or _Loan()
        if (holder := loan.holder) is not self:
            if holder is not None and holder.is_swapped:
                holder.python_state = random.getstate()
            if holder is None or self.is_swapped:
                random.setstate(self.python_state)
            loan.holder = self
            loan.borrowers.add(self)

    def _watched(self, call: Callable[..., Result], *arguments: Any) -> Result:
        before, result = random.getstate(), call(*arguments)
        has_drawn = random.getstate() != before
        self._calls_to_watch = 0 if has_drawn else self._calls_to_watch - 1
        self.is_swapped = has_drawn or self._calls_to_watch > 0
        return result

    def _seed_spaces(self, seed: int) -> None:
        """Seeding is slow, so a space is seeded again only if it has been sampled."""
        for offset, name in ((1, "action_space"), (2, "observation_space")):
            space = getattr(self._inner, name, None)
            if isinstance(space, gymnasium.Space) and (
                self._is_new or _seeded_positions.get(id(space)) != _position(space)
            ):
                space.seed(seed + (offset << 32))  # unlike the environment's own generator
                _seeded_positions[id(space)] = _position(space)
        self._is_new = False


def _position(space: gymnasium.Space[Any]) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return [_position(entry) for entry in space.values()]
    if isinstance(space, gymnasium.spaces.Tuple):
        return [_position(entry) for entry in space]
    return space.np_random.bit_generator.state
