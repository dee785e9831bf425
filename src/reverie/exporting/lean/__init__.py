"""Makes the converter's graph small and quick.

A policy's operations are so small that a runtime spends its time between them, so what counts is their number.
"""

import onnx

from reverie.exporting.lean import fusions, rules
from reverie.exporting.lean.reading import read
from reverie.exporting.lean.tensors import rewritten
from reverie.exporting.lean.writing import written


def simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function, with the same inputs and outputs. Only its batch may be of unknown size."""
    outputs = read(model)
    for group in (rules.TIDYING, fusions.FUSIONS, rules.SQUEEZING, rules.TIDYING):
        outputs = rewritten(outputs, group)
    return written(outputs, model)
