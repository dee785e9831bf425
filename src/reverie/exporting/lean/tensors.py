"""A graph as expressions whose shapes are all known, and the walk that rewrites them."""

import graphlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

Shape = tuple[int, ...]  # a size of -n stands for n times the batch

# These are no operators of ONNX. A result is one of an operator's several outputs.
INPUT, CONSTANT, RESULT, BATCH_SIZE = "input", "constant", "result", "batch size"


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    op: str
    inputs: tuple["Tensor", ...] = ()
    shape: Shape = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    value: np.ndarray | None = None  # if it is constant; `op` and `inputs` may still say how to compute it
    results: int = 1
    captured: tuple[str, ...] = ()  # the names by which its subgraphs know its last inputs

    def equals(self, number: float) -> bool:
        return self.value is not None and bool((self.value == number).all())


Rule = Callable[[Tensor], Tensor | None]  # returns the same numbers in the same shape, or None if it does not apply

ABSENT = Tensor("absent")  # an optional input that is left out


def constant(value: np.ndarray) -> Tensor:
    return Tensor(CONSTANT, shape=value.shape, value=value)


def integers(numbers: Sequence[int]) -> Tensor:
    return constant(np.array(numbers, np.int64))


def sizes(shape: Shape) -> Tensor:
    """`shape` as numbers, which may be known only as the graph runs."""
    fixed, multiples = (integers([max(sign * size, 0) for size in shape]) for sign in (1, -1))
    if multiples.equals(0):
        return fixed
    return Tensor("Add", (Tensor("Mul", (Tensor(BATCH_SIZE, shape=(1,)), multiples), fixed.shape), fixed), fixed.shape)


def count(shape: Shape) -> int:
    """Of its numbers, as a size."""
    if sum(size < 0 for size in shape) > 1:
        raise ValueError("a tensor grows with the square of the batch")
    return math.prod(shape)


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def aligned(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    while x.op == "Reshape" and x.shape != shape:
        x = x.inputs[0]
    if x.shape == shape:
        return x
    target = integers([max(size, -1) for size in shape])
    return Tensor("Reshape", (x, target), shape, value=None if x.value is None else x.value.reshape(shape))


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    if x.op == "Transpose" and "perm" in x.attributes:
        x, order = x.inputs[0], [x.attributes["perm"][axis] for axis in order]
    shape, moved = tuple(x.shape[axis] for axis in order), [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshaped(x, shape)
    return Tensor(
        "Transpose", (x,), shape, {"perm": list(order)}, None if x.value is None else x.value.transpose(order)
    )


def compact(value: np.ndarray) -> np.ndarray:
    """The smallest array of the same rank that broadcasts to `value`."""
    for axis in range(value.ndim if value.size else 0):
        if (value == (first := value.take([0], axis))).all():
            value = first
    return value


def in_order(outputs: Sequence[Tensor], needs: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
    """`outputs` and all that they need, each after what it needs."""
    graph, waiting = dict[Tensor, Sequence[Tensor]](), list(outputs)
    while waiting:
        if (tensor := waiting.pop()) not in graph:
            graph[tensor] = needs(tensor)
            waiting.extend(graph[tensor])
    return list(graphlib.TopologicalSorter(graph).static_order())


def rewritten(outputs: Sequence[Tensor], rules: Sequence[Rule]) -> list[Tensor]:
    """Tries each rule in turn on each tensor that is not constant, from the inputs on."""
    new: dict[Tensor, Tensor] = {}
    for old in in_order(outputs, lambda own: own.inputs if own.value is None else ()):
        new[old] = replace(old, inputs=tuple(map(new.__getitem__, old.inputs))) if _is_computed(old) else old
        for rule in rules:
            if _is_computed(new[old]):
                new[old] = rule(new[old]) or new[old]
    return [new[own] for own in outputs]


def _is_computed(tensor: Tensor) -> bool:
    return bool(tensor.inputs) and tensor.value is None
