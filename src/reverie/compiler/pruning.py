"""Drops from a traced function whatever the wanted outputs do not depend on."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr


def used_inputs(traced: core.ClosedJaxpr, is_wanted: Sequence[bool]) -> list[bool]:
    return dce_jaxpr(traced.jaxpr, is_wanted)[1]


def pruned(traced: core.ClosedJaxpr, is_wanted: Sequence[bool]) -> Callable[..., Any]:
    """It takes all the inputs, returns the wanted outputs, and holds no constant that it does not read."""
    jaxpr, _ = dce_jaxpr(traced.jaxpr, is_wanted, instantiate=True)
    read = {id(own) for own in itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))}
    pairs = [pair for pair in zip(jaxpr.constvars, traced.consts, strict=True) if id(pair[0]) in read]
    closed = core.ClosedJaxpr(jaxpr.replace(constvars=[own for own, _ in pairs]), [value for _, value in pairs])
    return core.jaxpr_as_fun(closed)  # type: ignore[no-any-return]
