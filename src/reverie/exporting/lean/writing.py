"""Writes tensors as a graph, in which nothing is computed or stored twice."""

import hashlib
from collections.abc import Hashable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reverie.exporting.lean.tensors import ABSENT, BATCH_SIZE, INPUT, RESULT, Tensor, compact, in_order

NODE_BYTES = 64  # about what a node adds to a file
SMALL_BYTES = 1024  # a constant up to this size is stored, however briefly it could be computed


def written(outputs: Sequence[Tensor], original: onnx.ModelProto) -> onnx.ModelProto:
    """With the inputs and the outputs of `original`."""
    stored, names = _worth_storing(outputs), dict[Tensor, list[str]]()
    writer = _Writer(original.graph.input[0].name)
    for tensor in in_order(outputs, lambda own: () if own in stored else own.inputs):
        inputs = [] if tensor in stored else [names[own] for own in tensor.inputs]
        is_stored = tensor in stored and tensor.value is not None
        names[tensor] = [writer.constant(tensor.value)] if is_stored else writer.tensor(tensor, inputs)  # type: ignore[arg-type]
    for tensor, port in zip(outputs, original.graph.output, strict=True):
        writer.nodes.append(helper.make_node("Identity", names[tensor], [port.name]))
    graph = helper.make_graph(writer.nodes, "policy", original.graph.input, original.graph.output, writer.constants)
    return helper.make_model(
        graph, ir_version=original.ir_version, opset_imports=original.opset_import, functions=original.functions
    )


def _worth_storing(outputs: Sequence[Tensor]) -> set[Tensor]:
    """The constants, but for those that are far larger than what they come from. A runtime folds those as it loads."""
    costs: dict[Tensor, int] = {}
    stored = set()
    for tensor in in_order(outputs, lambda own: own.inputs):
        if tensor.value is not None:
            size = compact(tensor.value).nbytes
            computed = NODE_BYTES + sum(costs[own] for own in tensor.inputs) if tensor.inputs else size
            costs[tensor] = min(size, computed)
            if size <= computed + SMALL_BYTES:
                stored.add(tensor)
    return stored


class _Writer:
    def __init__(self, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._first_input, self._names = first_input, dict[Hashable, list[str]]()

    def constant(self, value: np.ndarray) -> str:
        if (small := compact(value)).nbytes + SMALL_BYTES < value.nbytes:
            return self._node("Expand", [self.constant(small), self.constant(np.array(value.shape, np.int64))])[0]
        key = (value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        if key not in self._names:
            self._names[key] = [f"c{len(self.constants)}"]
            self.constants.append(numpy_helper.from_array(value, self._names[key][0]))
        return self._names[key][0]

    def tensor(self, tensor: Tensor, inputs: Sequence[list[str]]) -> list[str]:
        """The names of its results, given those of its inputs."""
        if tensor is ABSENT or tensor.op == INPUT:
            return [tensor.attributes.get("name", "")]
        if tensor.op == RESULT:
            return [inputs[0][tensor.attributes["index"]]]
        if tensor.op == BATCH_SIZE:
            return self._node("Shape", [self._first_input], end=1)
        given, direct = [name for (name,) in inputs], len(inputs) - len(tensor.captured)
        for name, inner in zip(given[direct:], tensor.captured, strict=True):
            if name != inner and inner not in self._names:
                self._names[inner] = [inner]
                self.nodes.append(helper.make_node("Identity", [name], [inner]))
        return self._node(tensor.op, given[:direct], tensor.results, **tensor.attributes)

    def _node(self, op: str, inputs: Sequence[str], results: int = 1, /, **attributes: object) -> list[str]:
        node = helper.make_node(op, inputs, [], **attributes)  # type: ignore[arg-type]
        if (key := (node.SerializeToString(), results)) not in self._names:
            self._names[key] = [f"t{len(self.nodes)}{f'.{index}' if index else ''}" for index in range(results)]
            node.output.extend(self._names[key])
            self.nodes.append(node)
        return self._names[key]
