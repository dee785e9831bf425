"""An Optax optimiser that `optimiser.kind` names: a ready one, or a function that makes one."""

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from reverie import plugins
from reverie.agents.kinds import OPTIMISERS
from reverie.errors import InputError, ReverieError, describe, nearest, warn

TRIAL_RATES, TRIAL_STEPS = (0.01, 0.02), 3


class OptaxRule:
    """A function gets the scheduled rate at each step, if it has a parameter for it."""

    def __init__(self, kind: str) -> None:
        self.kind, self._given = kind, plugins.find(_reference(kind))
        with self._naming_failures():
            self._rate_parameter = _rate_parameter(self._given) if callable(self._given) else None

    @property
    def takes_rate(self) -> bool:
        return self._rate_parameter is not None

    def init(self, weights: Any, rate: Float[Array, ""]) -> Any:
        with self._naming_failures():
            state = self._at(rate).init(weights)
        if any(jax.dtypes.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)):
            raise InputError(
                f"optimiser.kind = {self.kind} keeps a random key, which a checkpoint cannot hold. Use another."
            )
        return state

    def update(self, gradients: Any, state: Any, weights: Any, rate: Float[Array, ""]) -> tuple[Any, Any]:
        with self._naming_failures():
            return self._at(rate).update(gradients, state, weights)  # type: ignore[no-any-return]

    def check(self) -> None:
        """Tries it on a small matrix, for the mistakes that would otherwise train in silence."""
        try:
            slow, fast = map(float, jax.jit(lambda: [self._trial(rate) for rate in TRIAL_RATES])())
        except InputError:  # it may need the network's own tree, and any other fault comes back with that
            slow = fast = 0
        if slow > 0:
            raise InputError(
                f"optimiser.kind = {self.kind} moves the weights up the gradient. Give a whole optimiser, such as "
                "optax.adamw, or end your chain with optax.scale_by_learning_rate(learning_rate)."
            )
        if self.takes_rate and slow == fast != 0:
            raise InputError(
                f"optimiser.kind = {self.kind} takes a learning rate, but its steps do not follow a change of it, "
                "as optimiser.learning_rate needs. Give the ready optimiser, made with a rate or schedule of its own."
            )
        if not self.takes_rate:
            warn(
                f"optimiser.kind = {self.kind} has its own learning rate, so optimiser.learning_rate is not used. "
                "To follow that setting, give a function of learning_rate, such as optax.adamw itself."
            )

    def _trial(self, rate: float) -> Float[Array, ""]:
        """How far some weights move along a steady gradient, when the rate has changed since the start."""
        gradient = weights = jnp.eye(2, dtype=jnp.float32)
        state = self.init(weights, jnp.float32(TRIAL_RATES[0]))
        for _ in range(TRIAL_STEPS):
            updates, state = self.update(gradient, state, weights, jnp.float32(rate))
            weights += updates
        return jnp.trace(weights - gradient)

    def _at(self, rate: Float[Array, ""]) -> optax.GradientTransformation:
        made = self._given
        if callable(made):
            made = made() if self._rate_parameter is None else made(**{self._rate_parameter: rate})
        if not isinstance(made, optax.GradientTransformation | optax.MultiSteps):
            raise TypeError(f"it gives a {type(made).__name__}")
        return made

    @contextlib.contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except ReverieError:
            raise
        except Exception as error:
            raise InputError(
                f"optimiser.kind = {self.kind} failed ({describe(error)}). Give an optax.GradientTransformation "
                "that needs only gradients and weights, or a function of learning_rate that returns one."
            ) from error


def _reference(kind: str) -> str:
    if re.fullmatch(r"optax(\.\w+)+", kind):
        return ":".join(kind.rsplit(".", 1))
    if ":" not in kind:
        hint = "" if hasattr(optax, kind) else nearest(kind, OPTIMISERS)
        hint = hint or nearest(f"optax:{kind}", (f"optax:{name}" for name in optax.__all__ if name[:3] == kind[:3]))
        raise InputError(
            f"optimiser.kind = '{kind}' is unknown.{hint} "
            f"Use {', '.join(OPTIMISERS)}, one of Optax's such as optax:adamw, or file.py:name for your own."
        )
    return kind


def _rate_parameter(make: Any) -> str | None:
    """`learning_rate` unless a partial has fixed it, or else the first parameter without a default."""
    parameters = inspect.signature(make).parameters
    if "learning_rate" in parameters:
        is_fixed = isinstance(make, functools.partial) and "learning_rate" in make.keywords
        return None if is_fixed else "learning_rate"
    required = (own for own in parameters.values() if own.default is own.empty)
    return next((own.name for own in required if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY)), None)
