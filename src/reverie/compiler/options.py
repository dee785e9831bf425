"""Guards against XLA's faults and runs that do not repeat, for every program with a network or a user's code."""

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
# In JAX 0.10, a card's fused softmax can fail to compile once it takes in a concatenation, such as `linspace`.
_PLAIN_SOFTMAX: dict[str, Any] = {"xla_disable_hlo_passes": "triton-softmax-rewriter"}


@functools.cache
def safe_options() -> dict[str, Any]:
    """Those that this XLA has. The card's yield to the user's own flags, and do nothing on a CPU."""
    import jax

    flags = os.environ.get("XLA_FLAGS", "")
    for_card = [own for own in (_REPEATABLE, _PLAIN_SOFTMAX) if not any(name in flags for name in own)]
    options, nothing = dict[str, Any](), jax.jit(lambda: 0).lower()
    for own in (_PRODUCTS_ONLY, *for_card):
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            nothing.compile(dict(own))
            options |= own
    return options


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with `safe_options`. JAX takes those only for a whole program, so this cannot be nested."""
    import jax

    return jax.jit(function, compiler_options=safe_options(), **options)
