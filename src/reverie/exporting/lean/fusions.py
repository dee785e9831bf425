"""Rules that put one operator of ONNX in place of the several that JAX spells it with."""

from typing import Any

import numpy as np

from reverie.exporting.lean.rules import reduced_axes
from reverie.exporting.lean.tensors import Tensor, constant, reshaped

# An operator with the patterns of its inputs; a number; or a name, which stands for the same tensor throughout.
Pattern = tuple[Any, ...] | float | str

_MEAN = ("Div", ("ReduceSum", "x"), "width")
_VARIANCE = ("Max", 0, ("Sub", ("Div", ("ReduceSumSquare", "x"), "width again"), ("Mul", _MEAN, _MEAN)))
_STANDARDISED = ("Mul", ("Sub", "x", _MEAN), ("Div", 1, ("Sqrt", ("Add", _VARIANCE, "epsilon"))))
_EXPONENTIALS = ("Exp", ("Sub", "x", ("ReduceMax", "x")))


def _match(x: Tensor, pattern: Pattern) -> dict[str, Tensor]:
    """Empty if it does not fit. A reduction must be of the last axis alone, and keep it."""
    found: dict[str, Tensor] = {}

    def fits(own: Tensor, part: Pattern) -> bool:
        if isinstance(part, str):
            return found.setdefault(part, own) is own
        if not isinstance(part, tuple):
            return own.equals(part)
        op, *parts = part
        if own.op != op or own.value is not None:
            return False
        if op.startswith("Reduce"):
            before = own.inputs[0].shape
            is_of_rows = reduced_axes(own) == [len(before) - 1] and own.shape == (*before[:-1], 1)
            return is_of_rows and fits(own.inputs[0], parts[0])
        return len(own.inputs) == len(parts) and all(map(fits, own.inputs, parts))

    return found if fits(x, pattern) and found["x"].shape == x.shape else {}


def _scalar(x: Tensor) -> np.ndarray | None:
    is_scalar = x.value is not None and x.value.size == 1 and x.value.dtype == np.float32
    return x.value.reshape(()) if is_scalar else None  # type: ignore[union-attr]


def _layer_norm(x: Tensor) -> Tensor | None:
    if not (found := _match(x, _STANDARDISED)) or (epsilon := _scalar(found["epsilon"])) is None:
        return None
    if not (found["width"].equals(x.shape[-1]) and found["width again"].equals(x.shape[-1])):
        return None
    inputs = (found["x"], constant(np.ones(x.shape[-1], np.float32)))
    return Tensor("LayerNormalization", inputs, x.shape, {"axis": -1, "epsilon": float(epsilon)})


def _softmax(x: Tensor) -> Tensor | None:
    found = _match(x, ("Div", _EXPONENTIALS, ("ReduceSum", _EXPONENTIALS)))
    return Tensor("Softmax", (found["x"],), x.shape, {"axis": -1}) if found else None


def _relu(x: Tensor) -> Tensor | None:
    found = _match(x, ("Max", "x", 0))
    return Tensor("Relu", (found["x"],), x.shape) if found and _scalar(x.inputs[1]) is not None else None


def _clip(x: Tensor) -> Tensor | None:
    if not (found := _match(x, ("Min", "high", ("Max", "low", "x")))):
        return None
    low, high = _scalar(found["low"]), _scalar(found["high"])
    return None if low is None or high is None else Tensor("Clip", (found["x"], constant(low), constant(high)), x.shape)


def _weighted_sum(x: Tensor) -> Tensor | None:
    """Such as a histogram's mean."""
    if x.op != "ReduceSum" or (product := x.inputs[0]).op != "Mul" or reduced_axes(x) != [len(product.shape) - 1]:
        return None
    terms, weights = product.inputs
    if weights.value is None or weights.value.dtype != np.float32 or terms.shape != product.shape:
        return None
    if not weights.shape[-1:] == terms.shape[-1:] == (weights.value.size,):
        return None
    return reshaped(
        Tensor("MatMul", (terms, reshaped(weights, (weights.value.size, 1))), (*terms.shape[:-1], 1)), x.shape
    )


FUSIONS = (_layer_norm, _softmax, _relu, _clip, _weighted_sum)
