"""Lets a kernel stand in for a plain JAX function.

The plain function defines the result. It gives the shapes and the derivatives, and it runs wherever the kernel cannot.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from reverie.compiler.backend import is_for_cpu, plain_operations
from reverie.compiler.devices import product_flops
from reverie.kernels import library

Function = TypeVar("Function", bound=Callable[..., Any])


def fused(name: str, in_place: int = 0) -> Callable[[Function], Function]:
    """Marks a function that the C++ kernel `name` also computes.

    The kernel gets the leaves of the positional arguments, and the keyword arguments as options, which must be
    constant numbers or None. The first `in_place` arguments are also the first results, and are overwritten.
    """

    def decorate(plain: Function) -> Function:
        @functools.wraps(plain)
        def call(*arguments: Any, **options: float | None) -> Any:
            leaves, structure = jax.tree.flatten(arguments)
            if not can_fuse(*leaves):
                return plain(*arguments, **options)
            overwritten = len(jax.tree.leaves(arguments[:in_place]))
            shapes = tuple(jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
            kernel, results = _describe(name, plain, structure, shapes, tuple(options.items()), overwritten)
            return jax.tree.unflatten(results, _bind(kernel, leaves))

        return cast(Function, call)

    return decorate


def can_fuse(*arrays: Any) -> bool:
    """Whether a program is being traced in which kernels can take these arrays."""
    return (
        any(isinstance(array, jax.core.Tracer) for array in arrays)
        and not jax.config.jax_enable_x64  # type: ignore[attr-defined]
        and all(jnp.result_type(array) in (np.float32, np.int32) and jnp.size(array) for array in arrays)
        and is_for_cpu()
        and library.load() is not None
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Kernel:
    """A kernel for arrays of certain shapes."""

    name: str
    plain: Callable[..., Sequence[Any]]  # from leaves to leaves
    options: dict[str, float]
    overwritten: int
    results: tuple[jax.core.ShapedArray, ...]
    flops: int  # of one example
    examples: int = 1
    mapped: int = 0  # leading axes from `vmap`; an array that is the same along one has length 1 there

    def __repr__(self) -> str:
        return self.name


@functools.lru_cache(maxsize=1024)
def _describe(
    name: str,
    plain: Callable[..., Any],
    structure: Any,
    shapes: tuple[jax.ShapeDtypeStruct, ...],
    options: tuple[tuple[str, float | None], ...],
    overwritten: int,
) -> tuple[_Kernel, Any]:
    """The kernel, and the structure of its results."""

    def of_leaves(*leaves: Any) -> Any:
        return plain(*jax.tree.unflatten(structure, leaves), **dict(options))

    with plain_operations():
        program, example = jax.make_jaxpr(of_leaves, return_shape=True)(*shapes)
    kernel = _Kernel(
        name,
        lambda *leaves: jax.tree.leaves(of_leaves(*leaves)),
        {option: value for option, value in options if value is not None},
        overwritten,
        tuple(jax.core.ShapedArray(own.shape, own.dtype) for own in jax.tree.leaves(example)),
        sum(product_flops(program.jaxpr)),
    )
    return kernel, jax.tree.structure(example)


def _bind(kernel: _Kernel, arrays: Sequence[Any]) -> Any:
    return _CALL.bind(*arrays, kernel=kernel)


def _plain(*arrays: Any, kernel: _Kernel) -> Sequence[Any]:
    with plain_operations():
        return kernel.plain(*arrays)


def _lower_for_cpu(context: Any, *arrays: Any, kernel: _Kernel) -> Any:
    built = library.load()
    assert built is not None
    aliases = {index: index for index in range(kernel.overwritten)}
    options = {name: np.float32(value) for name, value in (kernel.options | {"mapped": kernel.mapped}).items()}
    return jax.ffi.ffi_lowering(built.target(kernel.name), operand_output_aliases=aliases)(context, *arrays, **options)


def _map(_: Any, arrays: Sequence[Any], axes: Sequence[int | None], *, kernel: _Kernel) -> Any:
    """One call for all examples, which the kernel takes in turn."""
    lengths = [array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None]
    if not lengths:
        return _bind(kernel, arrays), [None] * len(kernel.results)
    count, moved = lengths[0], []
    for index, (array, axis) in enumerate(zip(arrays, axes, strict=True)):
        array = jnp.expand_dims(array, 0) if axis is None else jnp.moveaxis(array, axis, 0)
        moved.append(jnp.broadcast_to(array, (count, *array.shape[1:])) if index < kernel.overwritten else array)

    def plain(*own: Any) -> Sequence[Any]:
        return jax.vmap(kernel.plain)(*(jnp.broadcast_to(array, (count, *array.shape[1:])) for array in own))

    results = tuple(jax.core.ShapedArray((count, *own.shape), own.dtype) for own in kernel.results)
    mapped = dataclasses.replace(
        kernel, plain=plain, results=results, examples=count * kernel.examples, mapped=kernel.mapped + 1
    )
    return _bind(mapped, moved), [0] * len(results)


def _differentiate(arrays: Sequence[Any], tangents: Sequence[Any], *, kernel: _Kernel) -> Any:
    moving = [index for index, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_moving(*own: Any) -> Sequence[Any]:
        given = dict(enumerate(arrays)) | dict(zip(moving, own, strict=True))
        return _plain(*given.values(), kernel=kernel)

    _, slopes = jax.jvp(of_moving, [arrays[index] for index in moving], [tangents[index] for index in moving])
    return _bind(kernel, arrays), slopes


_CALL = Primitive("reverie_kernel")
_CALL.multiple_results = True
_CALL.def_impl(_plain)
_CALL.def_abstract_eval(lambda *_, kernel: kernel.results)
mlir.register_lowering(_CALL, mlir.lower_fun(_plain))
mlir.register_lowering(_CALL, _lower_for_cpu, platform="cpu")
batching.fancy_primitive_batchers[_CALL] = _map
ad.primitive_jvps[_CALL] = _differentiate
