"""The guards against wrong sums and runs that do not repeat, for every program with a network or a user's code."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

# XLA's kernel library is fast at products. Its sums cost more to call than a small one takes, and in JAX 0.10 a
# large sum of the products of two broadcast arrays comes out wrong.
_PRODUCTS_ONLY: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# On a card, XLA otherwise adds in the order in which threads arrive, and chooses among kernels by timing them.
_REPEATABLE: dict[str, Any] = {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}


@functools.cache
def safe_options() -> dict[str, Any]:
    """Those that this XLA has. The card's yield to the user's own flags, and do nothing on a CPU."""
    import jax

    is_chosen = any(name in os.environ.get("XLA_FLAGS", "") for name in _REPEATABLE)
    options, nothing = dict[str, Any](), jax.jit(lambda: 0).lower()
    for own in (_PRODUCTS_ONLY,) if is_chosen else (_PRODUCTS_ONLY, _REPEATABLE):
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            nothing.compile(dict(own))
            options |= own
    return options


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with `safe_options`. JAX takes those only for a whole program, so this cannot be nested."""
    import jax

    return jax.jit(function, compiler_options=safe_options(), **options)
