"""The guard against XLA's wrong sums. Every program that holds a network or a user's code is compiled with it."""

import functools
from collections.abc import Callable
from typing import Any

# XLA's kernel library is fast at products. Its sums cost more to call than a small one takes, and in JAX 0.10 a
# large sum of the products of two broadcast arrays comes out wrong.
_PRODUCTS_ONLY = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


@functools.cache
def safe_options() -> dict[str, str]:
    """What every compiled program needs; nothing, with an XLA that has no such option."""
    import jax

    try:
        jax.jit(lambda: 0).lower().compile(dict(_PRODUCTS_ONLY))
    except jax.errors.JaxRuntimeError:
        return {}
    return _PRODUCTS_ONLY


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with `safe_options`. JAX takes those only for a whole program, so this cannot be nested."""
    import jax

    return jax.jit(function, compiler_options=safe_options(), **options)
