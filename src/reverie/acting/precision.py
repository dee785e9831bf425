"""Keeps an agent in 32 bits when `jax_enable_x64` is on. Environments and callbacks keep the user's setting."""

import functools
from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax

from reverie.agents.protocol import Agent


def in_32_bits(build: Callable[[], Agent]) -> Agent:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        return build()
    return cast(Agent, _Narrowed(_call(build)))


class _Narrowed(eqx.Module):
    """Stands in for an agent, and calls its methods with 64-bit types off."""

    inner: Agent

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        found = getattr(self.inner, name)
        return functools.partial(_call, found) if callable(getattr(Agent, name, None)) else found


def _call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    with jax.enable_x64(False):
        return function(*arguments, **keywords)
