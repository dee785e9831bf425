"""Converts a policy's step to ONNX, and checks the result in ONNX Runtime before it is written."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import jax2onnx
import numpy as np
import onnx
import onnxruntime
from onnx import helper

import reverie
from reverie.destinations import check_destination, write_whole
from reverie.errors import InputError, RunError, describe
from reverie.export.step import Port, Step, policy_step
from reverie.training import runtime
from reverie.training.api import reopen
from reverie.training.policy_file import SavedPolicy, read_policy

OPSET = 21
CHECKED = 16  # random observations
BATCH = "batch"


def export(
    run: str | os.PathLike[str], out: Path, seed: int | None, which: str, env: str | None = None, replace: bool = False
) -> list[Port]:
    """Returns the file's inputs."""
    check_destination(out, (".onnx",), replace)
    saved = read_policy(run, seed, which)
    if saved.config.agent.kind == "planner":
        raise InputError("A planner searches at every step, which a plain ONNX graph cannot do. Use reverie.load.")
    runtime.configure()
    step = policy_step(saved, _picture_shape(saved, env) if saved.config.env.pixels else None)
    try:
        with _quiet():
            shapes = [jax.ShapeDtypeStruct((BATCH, *port.shape), np.float32) for port in step.inputs]
            model = jax2onnx.to_onnx(jax.vmap(step.function), shapes, model_name="policy", opset=OPSET)
        _name_ports(model, step)
        content = model.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(
            f"This policy cannot be converted to ONNX ({describe(error):.300}). "
            "If it has a torso or an agent of your own, use plainer operations there."
        ) from error
    _check(session, step, saved)
    write_whole(out, content)
    return step.inputs


def _picture_shape(saved: SavedPolicy, env: str | None) -> tuple[int, ...]:
    source = reopen("", saved.config, env).source
    source.close()  # before the next copy is made, for simulators that allow only one
    with contextlib.closing(source):
        stage = source.rendered()
        return stage.picture(stage.copy.reset(seed=0)).shape


def _name_ports(model: onnx.ModelProto, step: Step) -> None:
    """Puts a cast, under a name and a type that suit the user, before each input and after each output."""
    graph, nodes = model.graph, list(model.graph.node)
    inputs, outputs = list(graph.input), list(graph.output)
    for field in (graph.input, graph.output, graph.node):
        del field[:]
    for port, inner in zip(step.inputs, inputs, strict=True):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
        graph.input.append(helper.make_tensor_value_info(port.name, kind, (BATCH, *port.shape)))
        graph.node.append(helper.make_node("Cast", [port.name], [inner.name], to=onnx.TensorProto.FLOAT))
    graph.node.extend(nodes)
    for name, inner in zip(step.outputs, outputs, strict=True):
        kind = onnx.TensorProto.INT64 if name == "action" else onnx.TensorProto.FLOAT
        shape = [own.dim_value for own in inner.type.tensor_type.shape.dim[1:]]
        graph.output.append(helper.make_tensor_value_info(name, kind, (BATCH, *shape)))
        graph.node.append(helper.make_node("Cast", [inner.name], [name], to=kind))
    model.producer_name, model.producer_version = "reverie", reverie.__version__


def _check(session: onnxruntime.InferenceSession, step: Step, saved: SavedPolicy) -> None:
    """Two steps, so that the memory is read too."""
    random, parts, function = np.random.default_rng(0), saved.spaces.parts, jax.jit(jax.vmap(step.function))
    memory = np.zeros((CHECKED, *step.inputs[-1].shape), np.float32)

    def drawn(index: int, port: Port) -> np.ndarray:
        shape = (CHECKED, *port.shape)
        if port.name in ("memory", "action_mask"):
            return memory if port.name == "memory" else np.ones(shape, bool)
        if port.dtype == "int64":
            return random.integers(np.reshape(parts[index].sizes, port.shape), size=shape) + np.reshape(
                parts[index].starts, port.shape
            )
        return (random.integers(256, size=shape) if port.dtype == "uint8" else random.normal(size=shape)).astype(
            port.dtype
        )

    for _ in range(2):
        feed = {port.name: drawn(index, port) for index, port in enumerate(step.inputs)}
        action, values, *following = session.run(None, feed)
        expected = function(*(own.astype(np.float32) for own in feed.values()))
        is_close = np.allclose(values, expected[1], rtol=1e-2, atol=1e-3 * float(np.abs(expected[1]).max()))
        # Two actions may tie within rounding.
        if not (is_close and np.mean(action == np.asarray(expected[0])) >= 0.75):
            raise RunError("The converted policy does not act like the trained one, so nothing was written.")
        memory = following[0] if following else memory


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The converter logs a warning for each value whose type it leaves to the runtime."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
