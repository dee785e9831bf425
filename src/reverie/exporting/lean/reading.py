"""Reads a graph into tensors. It is run to learn their shapes and constants, which ONNX's inference often misses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reverie.exporting.lean.tensors import ABSENT, INPUT, RESULT, Shape, Tensor, constant, sizes
from reverie.exporting.sessions import open_session

LARGER_BATCH = 3  # the graph is run on this and on a batch of one


def read(model: onnx.ModelProto) -> list[Tensor]:
    """The graph's outputs."""
    graph = model.graph
    known = {"": ABSENT} | {own.name: constant(numpy_helper.to_array(own)) for own in graph.initializer}
    shapes, values = _probed(model, _independent_of_data(graph))
    known |= {own.name: Tensor(INPUT, (), shapes[own.name], {"name": own.name}) for own in graph.input}
    for node in graph.node:
        captured = tuple(name for name in dict.fromkeys(_inner_names(node)) if name and name in known)
        inputs = tuple(known[name] for name in (*node.input, *captured))
        attributes = {own.name: helper.get_attribute_value(own) for own in node.attribute}
        attributes |= {"domain": node.domain} if node.domain else {}
        whole = Tensor(node.op_type, inputs, (), attributes, results=len(node.output), captured=captured)
        for index, name in enumerate(node.output):
            if not name:
                continue
            own = whole if whole.results == 1 else Tensor(RESULT, (whole,), (), {"index": index})
            known[name] = replace(own, shape=shapes[name], value=values.get(name))
            if name in values and not (inputs and all(one.value is not None for one in own.inputs)):
                known[name] = constant(values[name])
            elif node.op_type == "Shape":  # so that no tensor is computed for its shape alone
                known[name] = sizes(inputs[0].shape[attributes.get("start") : attributes.get("end")])
    return [known[own.name] for own in graph.output]


def _inner_names(node: onnx.NodeProto) -> Iterator[str]:
    """All that its subgraphs read."""
    for graph in (own.g for own in node.attribute if own.HasField("g")):
        yield from (own.name for own in graph.output)
        for inner in graph.node:
            yield from (*inner.input, *_inner_names(inner))


def _independent_of_data(graph: onnx.GraphProto) -> list[str]:
    """The nodes' outputs that follow from weights and shapes."""
    varying, names = {own.name for own in graph.input}, list[str]()
    for node in graph.node:
        reads_data = node.op_type != "Shape" and not varying.isdisjoint((*node.input, *_inner_names(node)))
        if reads_data or node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            varying.update(filter(None, node.output))
        else:
            names.extend(filter(None, node.output))
    return names


def _probed(model: onnx.ModelProto, wanted: Sequence[str]) -> tuple[dict[str, Shape], dict[str, np.ndarray]]:
    """Every shape, and those of the `wanted` values that are the same for either batch."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    graph = probe.graph
    names = [*(own.name for own in graph.input), *(name for node in graph.node for name in node.output if name)]
    graph.node.extend(helper.make_node("Shape", [name], [f"shape of {name}"]) for name in names)
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=own) for own in (*(f"shape of {name}" for name in names), *wanted))
    session = open_session(probe.SerializeToString(), optimises=False)
    runs = [session.run(None, {own.name: _zeros(own, batch) for own in graph.input}) for batch in (1, LARGER_BATCH)]
    pairs = list(zip(*runs, strict=True))
    shapes = {name: _shape(*pair) for name, pair in zip(names, pairs, strict=False)}
    found = zip(wanted, pairs[len(names) :], strict=True)
    return shapes, {name: one for name, (one, more) in found if np.array_equal(one, more, equal_nan=True)}


def _zeros(port: onnx.ValueInfoProto, batch: int) -> np.ndarray:
    kind = port.type.tensor_type
    shape = [batch if own.dim_param else own.dim_value for own in kind.shape.dim]
    return np.zeros(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type))


def _shape(of_one: np.ndarray, of_more: np.ndarray) -> Shape:
    if not ((of_more == of_one) | (of_more == LARGER_BATCH * of_one)).all():
        raise ValueError("a size is neither fixed nor a multiple of the batch")
    return tuple(np.where(of_more == of_one, of_one, -of_one).tolist())
