"""Converts a policy's step to ONNX, and checks the result in ONNX Runtime before it is written."""

import contextlib
import functools
import importlib.metadata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from reverie.compiler import runtime
from reverie.compiler.options import jit
from reverie.config import layers
from reverie.destinations import write_whole
from reverie.envs.names.resolving import Env
from reverie.errors import InputError
from reverie.exporting import converter
from reverie.exporting.lean import simplified
from reverie.exporting.metadata import metadata
from reverie.exporting.sessions import open_session
from reverie.exporting.step import Port, Step, policy_step
from reverie.settings.plan import reopen
from reverie.settings.policy_code import agent_code
from reverie.settings.policy_file import SavedPolicy

CHECKED = 16  # random observations
BATCH = "batch"


def write_policy(saved: SavedPolicy, out: Path, env: Env | None) -> None:
    if saved.config.agent.kind == "planner":
        raise InputError("A planner searches at every step, which a plain ONNX graph cannot do. Use reverie.load.")
    runtime.configure()
    picture_shape = _picture_shape(saved, env) if saved.config.env.pixels else None
    with jax.enable_x64(False):
        step = policy_step(saved, picture_shape)
        entries = metadata(saved, step)
        try:
            content = _best_file(step, entries)
        except Exception as error:
            raise converter.explained(error, agent_code(saved.config)) from error
    write_whole(out, content)


def inputs_of(file: Path) -> dict[str, tuple[str, list[str | int]]]:
    """The type and the shape of each."""
    kinds = {port.name: port.type.tensor_type for port in onnx.load(file, "protobuf").graph.input}
    return {
        name: (
            helper.tensor_dtype_to_np_dtype(kind.elem_type).name,
            [own.dim_param or own.dim_value for own in kind.shape.dim],
        )
        for name, kind in kinds.items()
    }


def _best_file(step: Step, entries: Mapping[str, str]) -> bytes:
    checked = functools.partial(_checked, step=step, entries=entries, expect=jit(jax.vmap(step.function)))
    with contextlib.suppress(Exception):  # the converter cannot do every operation on a batch of unknown size
        return checked(simplified(_converted(jax.vmap(step.function), step, (BATCH,))))
    for_one_row = _converted(step.function, step, ())
    with contextlib.suppress(Exception):  # a user's own code may convert to more than `simplified` can read
        return checked(_row_by_row(simplified(for_one_row)))
    return checked(_row_by_row(for_one_row))


def _converted(function: Callable[..., Any], step: Step, batch: tuple[str, ...]) -> onnx.ModelProto:
    shapes = [jax.ShapeDtypeStruct((*batch, *port.shape), np.float32) for port in step.inputs]
    return converter.convert(function, shapes)


def _row_by_row(model: onnx.ModelProto) -> onnx.ModelProto:
    """A loop over the batch, which is slower for large ones."""

    def as_rows(inner: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = inner.type.tensor_type
        shape = (BATCH, *(own.dim_value for own in kind.shape.dim))
        return helper.make_tensor_value_info(f"rows_of_{inner.name}", kind.elem_type, shape)

    ends = [list(map(as_rows, own)) for own in (model.graph.input, model.graph.output)]
    inputs, outputs = ([end.name for end in own] for own in ends)
    loop = helper.make_node("Scan", inputs, outputs, body=model.graph, num_scan_inputs=len(inputs))
    model.graph.CopyFrom(helper.make_graph([loop], "policy", ends[0], ends[1]))
    return model


def _picture_shape(saved: SavedPolicy, env: Env | None) -> tuple[int, ...]:
    if env is None and {"env.id", "env.kwargs"} & set(saved.withheld):
        raise InputError(
            "This policy learned from rendered frames, and its file alone does not say how to make their environment. "
            "Give the run's folder, or the environment with --env."
        )
    # The policy must not choose the folder in which the caller's own module is found.
    config = saved.config if env is None else layers.replace(saved.config, {"env.search_path": ""})
    source = reopen("", config, env, saved.spaces).source
    source.close()  # before the next instance is made, for simulators that allow only one
    with contextlib.closing(source):
        rendered = source.rendered()
        return rendered.picture(rendered.instance.reset(seed=0)).shape


def _name_ports(model: onnx.ModelProto, step: Step) -> None:
    """Puts a cast, under a name and a type that suit the user, before each input and after each output."""
    graph, nodes = model.graph, list(model.graph.node)
    inputs, outputs = list(graph.input), list(graph.output)
    for field in (graph.input, graph.output, graph.node):
        del field[:]
    for port, inner in zip(step.inputs, inputs, strict=True):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
        graph.input.append(helper.make_tensor_value_info(port.name, kind, (BATCH, *port.shape)))
        source = port.name
        if port.offset is not None:
            source, offset = f"{port.name}/less_offset", f"{port.name}/offset"
            graph.initializer.append(numpy_helper.from_array(port.offset.astype(port.dtype), offset))
            graph.node.append(helper.make_node("Sub", [port.name, offset], [source]))
        graph.node.append(helper.make_node("Cast", [source], [inner.name], to=onnx.TensorProto.FLOAT))
    graph.node.extend(nodes)
    for name, inner in zip(step.outputs, outputs, strict=True):
        is_float = name != "action" or step.actions.bins
        kind = onnx.TensorProto.FLOAT if is_float else onnx.TensorProto.INT64
        shape = [own.dim_value for own in inner.type.tensor_type.shape.dim[1:]]
        graph.output.append(helper.make_tensor_value_info(name, kind, (BATCH, *shape)))
        graph.node.append(helper.make_node("Cast", [inner.name], [name], to=kind))
    model.producer_name, model.producer_version = "reverie", importlib.metadata.version("reverie")


def _checked(model: onnx.ModelProto, step: Step, entries: Mapping[str, str], expect: Callable[..., Any]) -> bytes:
    """The finished file. It must agree with JAX for two steps, so that the memory is read too."""
    _name_ports(model, step)
    helper.set_model_props(model, dict(entries))
    content = model.SerializeToString()
    session, random = open_session(content), np.random.default_rng(0)
    memory = np.zeros((CHECKED, *step.inputs[-1].shape), np.float32)

    for _ in range(2):
        drawn = [memory if port.name == "memory" else _drawn(port, random) for port in step.inputs]
        feed = {
            port.name: (own if port.offset is None else own + port.offset).astype(port.dtype)
            for port, own in zip(step.inputs, drawn, strict=True)
        }
        action, values, *following = session.run(None, feed)
        expected = expect(*(own.astype(np.float32) for own in drawn))
        is_close = np.allclose(values, expected[1], rtol=1e-2, atol=1e-3 * float(np.abs(expected[1]).max()))
        # Two actions may tie within rounding.
        if not (is_close and np.mean(action == np.asarray(expected[0])) >= 0.75):
            raise ValueError("the result does not act like the trained policy")
        memory = following[0] if following else memory
    return content  # type: ignore[no-any-return]


def _drawn(port: Port, random: np.random.Generator) -> np.ndarray:
    """Random input that the policy accepts, less its offset."""
    shape = (CHECKED, *port.shape)
    if port.is_mask:
        return np.ones(shape, np.int64)
    if port.limits:
        low, high = (own.astype(np.int64) for own in port.limits)
        return random.integers(low, high, shape, endpoint=True)
    if port.dtype == "uint8":
        return random.integers(256, size=shape)
    # Beside a large offset, even float64 holds no small fractions.
    return random.normal(size=shape) if port.offset is None else 1024 * random.integers(-1, 2, size=shape)
