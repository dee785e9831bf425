"""Loops and branches, each in the form that suits the device.

On a card, XLA runs them from the host. Where a branch or the number of turns is data, it stops to read that back, and
the card stands idle. The card's forms therefore have a fixed number of turns, and select among results.
"""

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from reverie.compiler import backend

Carry = TypeVar("Carry")

TURNS_PER_LOOK = 32

_BEGINS_PERIOD = contextvars.ContextVar[bool | None]("begins_period", default=None)


def once_if(is_due: Bool[Array, ""], change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    if backend.is_for_card():
        return _where(is_due, change(carry), carry)
    # Unlike `cond` or `where`, a loop of zero or one turns touches nothing when nothing is due.
    return jax.lax.fori_loop(0, is_due.astype(jnp.int32), lambda _, own: change(own), carry)  # type: ignore[no-any-return]


def while_loop(goes_on: Callable[[Carry], Bool[Array, ""]], turn: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """For a small carry. A card takes several turns between two looks, and discards those after the last."""
    if not backend.is_for_card():
        return jax.lax.while_loop(goes_on, turn, carry)

    def several(own: Carry) -> Carry:
        return jax.lax.fori_loop(0, TURNS_PER_LOOK, lambda _, now: _where(goes_on(now), turn(now), now), own)  # type: ignore[no-any-return]

    return jax.lax.while_loop(goes_on, several, carry)


def in_periods(count: int, period: int, turn: Callable[[Int[Array, ""], Carry], Carry], carry: Carry) -> Carry:
    """`fori_loop` over a whole number of periods. The first turn of each is traced apart, for `first_in_period`."""

    def known(begins: bool | None, index: Array, own: Carry) -> Carry:
        token = _BEGINS_PERIOD.set(begins)
        try:
            return turn(index, own)
        finally:
            _BEGINS_PERIOD.reset(token)

    def whole(number: Array, own: Carry) -> Carry:
        first = number * period
        own = known(True if period > 1 else None, first, own)
        return _fixed_loop(period - 1, lambda index, now: known(False, first + 1 + index, now), own)

    assert count % period == 0
    return _fixed_loop(count // period, whole, carry)


def first_in_period(position: Int[Array, ""], period: int, first: Callable[[], Carry], otherwise: Carry) -> Carry:
    """`first()` at position 0. Within `in_periods`, whose periods must be these, no branch is left to take."""
    begins = True if period == 1 and backend.is_for_card() else _BEGINS_PERIOD.get()
    if begins is None:
        return jax.lax.cond(position == 0, first, lambda: otherwise)  # type: ignore[no-any-return]
    return first() if begins else otherwise


def _fixed_loop(count: int, turn: Callable[[Array, Carry], Carry], carry: Carry) -> Carry:
    if not count:
        return carry
    return jax.lax.scan(lambda own, _: ((own[0] + 1, turn(*own)), None), (jnp.int32(0), carry), length=count)[0][1]


def _where(which: Bool[Array, ""], chosen: Any, otherwise: Any) -> Any:
    """An array that both share, such as a ring, is left alone."""
    return jax.tree.map(lambda new, old: old if new is old else jnp.where(which, new, old), chosen, otherwise)
