"""Lets a compiled loop on the CPU call Python, which costs far less than a call from Python into JAX.

JAX's own callbacks are slow, run on any thread with denormals flushed to zero, and keep a program out of the cache.
This is a target of XLA's foreign function interface. A program holds only its name, so it can be cached.

XLA may move a program to another thread at any time. A question asked there gets no answer, so that the program can
return, and its caller can do the work on its own thread.
"""

import ctypes
import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core
from jaxtyping import Array, Int

from reverie.compiler.devices import product_flops

TARGET = "reverie_ask_host"
MAX_FLOPS = 2e6  # beside more, a call into JAX costs little, and XLA would pass the products to other threads

Carry = TypeVar("Carry")
Result = TypeVar("Result")
Turn = Callable[[Int[Array, ""], list[Array], Carry], tuple[Int[Array, " words"], Carry]]


def _struct(**fields: Any) -> Any:
    """The start of a struct of xla/ffi/api/c_api.h, whose layout XLA keeps stable within a major version."""
    return type("Struct", (ctypes.Structure,), {"_fields_": [("struct_size", ctypes.c_size_t), *fields.items()]})


_ADDRESS, _INT, _to = ctypes.c_void_p, ctypes.c_int, ctypes.POINTER
_Version = _struct(extension=_ADDRESS, major=_INT, minor=_INT)
_Buffer = _struct(extension=_ADDRESS, dtype=_INT, data=_ADDRESS)
_Buffers = _struct(extension=_ADDRESS, size=ctypes.c_int64, types=_ADDRESS, buffers=_to(_to(_Buffer)))
_Frame = _struct(
    extension=_to(_struct(type=_INT, next=_ADDRESS, metadata=_to(_struct(version=_Version)))),
    api=_to(_struct(extension=_ADDRESS, version=_Version)),
    context=_ADDRESS,
    stage=_INT,
    arguments=_Buffers,
    results=_Buffers,
)
_FloatMode = ctypes.c_int64 * 64  # room for any platform's fenv_t, which says whether denormals are flushed


class _Handler(threading.local):
    """Passes XLA's call to this thread's `handle`, without running a line of Python.

    A signal's handler may raise as any Python function begins. ctypes would drop the exception, and give XLA garbage.
    A generator has no such moment, because it resumes inside its `try`.
    """

    handle: Any = {}.get  # does nothing
    __call__: Any = property(operator.attrgetter("handle"))


_handler = _Handler()
_entry = ctypes.CFUNCTYPE(_ADDRESS, _ADDRESS)(_handler)


def should_ask_host(turn: core.Jaxpr, device: Any) -> bool:
    """Whether a loop of such turns can ask the host, and would gain by it."""
    can_ask = device.platform == "cpu" and hasattr(_process(), "fesetenv") and _register()
    return can_ask and sum(product_flops(turn)) < MAX_FLOPS


def ask_until_refused(turn: Turn[Carry], words: int, inputs: list[Array], carry: Carry) -> tuple[Array, Carry]:
    """Inside compiled code. Each `turn(number, inputs, carry)` gives a question of `words` numbers, and the next carry.

    The host's reply to a question is the next inputs. Returns the first question that gets none, and its carry.
    """

    def take_turn(state: Any) -> Any:
        message, inputs, carry = state
        question, carry = turn(message[1], inputs, carry)
        # The host sets the first word if it replies. The second counts the turns, so XLA can take no call for another.
        message = jnp.concatenate([jnp.stack([jnp.int32(0), message[1] + 1]), question])
        shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (message, *inputs)]
        message, *inputs = jax.ffi.ffi_call(TARGET, shapes, input_output_aliases={0: 0})(message)
        return message, inputs, carry

    first = np.array([1, 0] + [0] * words, np.int32)
    message, _, carry = jax.lax.while_loop(lambda state: state[0][0] > 0, take_turn, (first, inputs, carry))
    # XLA shares out work once ten operations are ready. What it hoists would be, and the loop would begin elsewhere.
    return set_xla_metadata(message, _xla_disable_loop_instr_hoisting="true")[2:], carry


class Host:
    """Answers questions, read as nested lists of this `shape`, with what the arrays of `reply` then hold."""

    def __init__(self, shape: tuple[int, ...], reply: Sequence[np.ndarray]) -> None:
        self._shape, self._reply = shape, [array.data.cast("B") for array in reply]
        self._python_mode, self._xla_mode = _FloatMode(), _FloatMode()
        self._get_mode, self._set_mode = _process().fegetenv, _process().fesetenv

    def run(self, program: Callable[[], Result], answer: Callable[[list[Any]], bool]) -> Result:
        """`answer` fills the reply, or returns False to give none. What it raises is raised here."""
        raised: list[BaseException | None] = [None]
        server, outer = self._serve(answer, raised), _handler.handle
        self._get_mode(self._python_mode)
        try:
            next(server)
            if raised[0] is None:
                _handler.handle = server.send
                result = program()
        finally:
            _handler.handle = outer
            error = raised.pop()
            self._set_mode(self._python_mode)  # an answer may have changed it
        if error is not None:
            raise error
        return result

    def _serve(self, answer: Callable[[list[Any]], bool], raised: list[Any]) -> Generator[None, int, None]:
        """Each call from XLA resumes it. `raised` has a place for an exception while the program runs."""
        get_mode, set_mode, python_mode, xla_mode = self._get_mode, self._set_mode, self._python_mode, self._xla_mode
        try:
            results = _Frame.from_address((yield)).results.buffers
            # Each array keeps its address for as long as the program runs.
            message = _view(results[0][0].data, 4 * (2 + math.prod(self._shape))).cast("i")
            copies = [(_view(results[at][0].data, len(own)), own) for at, own in enumerate(self._reply, 1)]
            question = message[2:].cast("B").cast("i", self._shape)
            get_mode(xla_mode)
            while True:
                set_mode(python_mode)
                try:
                    has_answer = answer(question.tolist())
                finally:
                    get_mode(python_mode)
                    set_mode(xla_mode)
                for place, reply in copies:
                    place[:] = reply
                message[0] = has_answer  # last, so that the program returns after any exception
                yield
        except BaseException as error:
            if raised:  # call nothing here, because a second signal could then raise
                raised[0] = error
                yield


def _view(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


@functools.cache
def _process() -> Any:
    """The C functions that Python has loaded."""
    return ctypes.PyDLL(None) if os.name == "posix" else None


@functools.cache
def _register() -> bool:
    """False if XLA no longer has this major version of the interface."""

    def state_version(address: int) -> None:
        frame = _Frame.from_address(address)
        version = frame.extension[0].metadata[0].version
        version.major, version.minor = 0, frame.api[0].version.minor

    _handler.handle = state_version
    try:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_entry), platform="cpu")
    except jax.errors.JaxRuntimeError:
        return False
    finally:
        del _handler.handle
    return True
