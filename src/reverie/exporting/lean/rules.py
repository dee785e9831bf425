"""Rules that drop what only reshapes, broadcasts or changes nothing, and that turn products into `MatMul`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from reverie.exporting.lean.tensors import (
    Shape,
    Tensor,
    aligned,
    compact,
    constant,
    count,
    integers,
    reshaped,
    sizes,
    transposed,
    without_ones,
)

COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "And", "Or", *COMPARISONS}
UNARY = {"Abs", "Neg", "Sign", "Floor", "Sqrt", "Exp", "Log", "Tanh", "Sigmoid", "Relu", "Not", "Cast"}
REDUCTIONS = {"ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"}
# These leave the numbers in order, if they leave their count.
VIEWS = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile", *REDUCTIONS}
NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Max": -math.inf, "Min": math.inf, "And": True, "Or": False}


def reduced_axes(x: Tensor) -> list[int]:
    """Empty unless they are listed."""
    axes = x.inputs[1].value if x.op.startswith("Reduce") and len(x.inputs) > 1 else None
    return [] if axes is None else sorted(axis % len(x.inputs[0].shape) for axis in axes.tolist())


def _as_reshape(x: Tensor) -> Tensor | None:
    """A chain of these becomes one, whose target is a constant."""
    first = x.inputs[0]
    if x.op == "Transpose" and "perm" in x.attributes:
        return transposed(first, x.attributes["perm"])
    is_view = x.op in VIEWS or (x.op == "Concat" and len(x.inputs) == 1)
    is_view |= x.op == "Slice" and (len(x.inputs) < 5 or x.inputs[4].equals(1))
    return reshaped(first, x.shape) if is_view and count(first.shape) == count(x.shape) != 0 else None


def _expanded_by_constant(x: Tensor) -> Tensor | None:
    """Where the batch is there already, its size is not needed."""
    if x.op != "Expand":
        return None
    before = aligned(x.inputs[0].shape, len(x.shape))
    return replace(
        x, inputs=(x.inputs[0], sizes(tuple(1 if a == b else b for a, b in zip(before, x.shape, strict=True))))
    )


def _sliced_by_constants(x: Tensor) -> Tensor | None:
    """The converter slices every axis, and so needs the batch's size."""
    if x.op != "Slice" or len(x.inputs) < 4 or not all(own.equals(1) for own in x.inputs[4:]):
        return None
    whole, starts, _, axes = x.inputs[:4]
    if starts.value is None or axes.value is None or (starts.value < 0).any():
        return None
    pairs = zip(starts.value.tolist(), axes.value.tolist(), strict=True)
    cuts = [(start, start + x.shape[axis], axis) for start, axis in pairs if x.shape[axis] != whole.shape[axis]]
    if not cuts or any(whole.shape[axis] < 0 for *_, axis in cuts):
        return None
    return replace(x, inputs=(whole, *map(integers, zip(*cuts, strict=True))))


def _keeping_axes(x: Tensor) -> Tensor | None:
    if x.op != "Reshape" or not (axes := reduced_axes(reduction := x.inputs[0])):
        return None
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(reduction.inputs[0].shape))
    return (
        replace(reduction, shape=kept, attributes={**reduction.attributes, "keepdims": 1}) if kept == x.shape else None
    )


def _broadcast_by_itself(x: Tensor) -> Tensor | None:
    if x.op not in BROADCASTING:
        return None
    inputs = list(x.inputs)
    for index, own in enumerate(inputs):
        small = own.inputs[0] if own.op == "Expand" else own
        if small.value is not None and (least := compact(small.value)).size < small.value.size:
            small = constant(least)
        if _broadcast([other.shape for other in (*inputs[:index], small, *inputs[index + 1 :])]) == x.shape:
            inputs[index] = small
    return replace(x, inputs=tuple(inputs))


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    return tuple((*without_ones(own), 1)[0] for own in zip(*(aligned(shape, rank) for shape in shapes), strict=True))


def _without_neutral(x: Tensor) -> Tensor | None:
    kept = None
    if x.op in NEUTRAL and len(x.inputs) == 2:
        left, right = x.inputs
        commutes = x.op not in ("Sub", "Div")
        kept = left if right.equals(NEUTRAL[x.op]) else right if commutes and left.equals(NEUTRAL[x.op]) else None
    elif x.op == "Where":
        kept = x.inputs[1] if x.inputs[0].equals(True) else x.inputs[2] if x.inputs[0].equals(False) else None
    return reshaped(kept, x.shape) if kept and count(kept.shape) == count(x.shape) != 0 else None


def _gemm_as_matmul(x: Tensor) -> Tensor | None:
    """The converter gives it a bias of zero."""
    if x.op != "Gemm" or x.attributes.get("alpha", 1) != 1 or not all(own.equals(0) for own in x.inputs[2:]):
        return None
    pairs = zip(x.inputs, ("transA", "transB"), strict=False)
    return Tensor(
        "MatMul", tuple(transposed(own, (1, 0)) if x.attributes.get(key) else own for own, key in pairs), x.shape
    )


def _einsum_as_matmul(x: Tensor) -> Tensor | None:
    """With the weights on the right, where a runtime packs them once."""
    if x.op != "Einsum" or len(x.inputs) != 2:
        return None
    given, _, result = x.attributes["equation"].decode().partition("->")
    pairs = sorted(zip(given.split(","), x.inputs, strict=True), key=lambda pair: pair[1].value is not None)
    (first, left), (second, right) = pairs
    size = dict(zip(first + second, left.shape + right.shape, strict=False))
    if not (result.isalpha() and all(len(set(own)) == len(own) for own in (first, second))):
        return None
    if any(tuple(map(size.get, letters)) != own.shape for letters, own in pairs):  # it broadcasts
        return None
    shared, summed = ([own for own in first if own in second and (own in result) == is_kept] for is_kept in (1, 0))
    rows, columns = [own for own in first if own not in second], [own for own in second if own not in first]
    if not set(rows + columns) <= set(result):
        return None

    def merged(*groups: Sequence[str]) -> Shape:
        return tuple(count(tuple(size[own] for own in group)) for group in groups)

    stack = without_ones(merged(*shared))
    # Against one matrix, the rows may keep their axes, which saves reshaping them.
    height = merged(rows) if stack else without_ones(merged(*rows))
    left = reshaped(transposed(left, [*map(first.index, shared + rows + summed)]), stack + height + merged(summed))
    right = reshaped(
        transposed(right, [*map(second.index, shared + summed + columns)]), stack + merged(summed, columns)
    )
    product, letters = Tensor("MatMul", (left, right), stack + height + merged(columns)), shared + rows + columns
    return transposed(reshaped(product, merged(*letters)), [*map(letters.index, result)])


def _squeezed_elementwise(x: Tensor) -> Tensor | None:
    if x.op not in BROADCASTING and x.op not in UNARY:
        return None

    def squeezed(own: Tensor) -> Tensor:
        shape = tuple(size for size, full in zip(aligned(own.shape, len(x.shape)), x.shape, strict=True) if full != 1)
        while shape[:1] == (1,):
            shape = shape[1:]
        return reshaped(own, shape)

    return reshaped(replace(x, inputs=tuple(map(squeezed, x.inputs)), shape=without_ones(x.shape)), x.shape)


def _squeezed_rowwise(x: Tensor) -> Tensor | None:
    """Of what treats each row alike."""
    is_rowwise = x.op in ("Softmax", "LayerNormalization") and x.attributes.get("axis") == -1
    if not (is_rowwise or x.op == "Clip" or (x.op == "MatMul" and len(x.inputs[1].shape) == 2)):
        return None
    first, rows = x.inputs[0], without_ones(x.shape[:-1])
    inputs = (reshaped(first, rows + first.shape[-1:]), *x.inputs[1:])
    return reshaped(replace(x, inputs=inputs, shape=rows + x.shape[-1:]), x.shape)


def _squeezed_along_axes(x: Tensor) -> Tensor | None:
    """Of what reduces, joins or reorders axes."""
    first = x.inputs[0]
    whole = x.shape if x.op == "Concat" else first.shape
    place = {axis: index for index, axis in enumerate(axis for axis, size in enumerate(whole) if size != 1)}
    squeezed, shape = reshaped(first, tuple(first.shape[axis] for axis in place)), without_ones(x.shape)
    if x.op == "Transpose" and "perm" in x.attributes:
        return reshaped(transposed(squeezed, [place[axis] for axis in x.attributes["perm"] if axis in place]), x.shape)
    if axes := [place[axis] for axis in reduced_axes(x) if axis in place]:
        if keeps := x.attributes.get("keepdims", 1):
            shape = tuple(1 if axis in axes else size for axis, size in enumerate(squeezed.shape))
        return reshaped(Tensor(x.op, (squeezed, integers(axes)), shape, {"keepdims": keeps}), x.shape)
    if x.op in ("ArgMax", "Concat") and (axis := x.attributes.get("axis", 0) % len(whole)) in place:
        inputs = tuple(reshaped(own, tuple(own.shape[axis] for axis in place)) for own in x.inputs)
        attributes = {**x.attributes, "axis": place[axis]} | ({"keepdims": 0} if x.op == "ArgMax" else {})
        return reshaped(Tensor(x.op, inputs, shape, attributes), x.shape)
    return None


TIDYING = (
    _as_reshape,
    _expanded_by_constant,
    _sliced_by_constants,
    _keeping_axes,
    _broadcast_by_itself,
    _without_neutral,
    _gemm_as_matmul,
    _einsum_as_matmul,
)
# These drop axes of size 1 before an operation and restore them after it. Between two operations, that cancels.
SQUEEZING = (_as_reshape, _squeezed_elementwise, _squeezed_rowwise, _squeezed_along_axes)
