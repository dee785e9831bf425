import contextlib
import ctypes
import ctypes.util
import functools
import os
import platform
import signal
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.compiler import runtime
from reverie.compiler.host_calls import Host, ask_until_refused, should_ask_host

DENORMAL = 5e-324
WORDS, IMAGE = np.zeros(1, np.int32), np.zeros(3, np.uint8)


def total(inputs):
    """Asks with the sum of all its inputs so far. Returns that, and the latest word's bits as a float, doubled."""

    def turn(_, inputs, carry):
        so_far = carry[0] + inputs[0] + inputs[1].sum(dtype=jnp.int32)
        return so_far, (so_far, inputs[0].view(jnp.float32) * 2)

    return ask_until_refused(turn, 1, inputs, (WORDS, jnp.zeros(1)))[1]


@functools.cache
def compiled(function=total):
    runtime.configure()
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        assert should_ask_host(jax.make_jaxpr(lambda: 0)().jaxpr, cpu)
        return runtime.compile_programs([jax.jit(function).lower([WORDS, IMAGE])])[0]


def converse(turns, each=lambda: None, call=lambda program: program(), function=total):
    """The host replies 1, 2, 3, … in the word and in the image's bytes. Returns its questions and the result."""
    reply, questions, program = [WORDS.copy(), IMAGE.copy()], [], compiled(function)

    def answer(question):
        questions.extend(question)
        each()
        reply[0][:] = reply[1][:] = len(questions) % 256
        return len(questions) < turns

    return questions, Host((1,), reply).run(lambda: call(lambda: program([WORDS, IMAGE])), answer)


def test_each_reply_is_the_next_turns_input():
    questions, (result, _) = converse(4)
    assert (questions, result.tolist()) == ([0, 4, 12, 24], [24])


def test_a_question_that_never_changes_is_asked_at_every_turn():
    def constant(inputs):
        return ask_until_refused(lambda _, __, count: (jnp.array([7]), count + 1), 1, inputs, 0)[1]

    assert converse(3, function=constant) == ([7, 7, 7], 3)


def test_a_program_on_another_thread_gets_no_answer_and_returns():
    with ThreadPoolExecutor(1) as thread:
        questions, (result, _) = converse(4, call=lambda program: thread.submit(program).result())
    assert (questions, result.tolist()) == ([], [0])


def test_hosts_on_several_threads_and_within_each_other_keep_apart():
    def nested(turns):
        inner = []
        return converse(turns, lambda: inner.append(converse(2)[0]))[0], inner

    compiled()
    with ThreadPoolExecutor(3) as threads:
        for turns, found in zip((50, 60, 70), threads.map(nested, (50, 60, 70)), strict=True):
            assert found == ([2 * turn * (turn + 1) for turn in range(turns)], [[0, 4]] * turns)


def test_denormals_count_in_an_answer_and_the_program_still_flushes_them():
    doubled = []
    _, (_, in_program) = converse(3, lambda: doubled.append(DENORMAL * 2))
    assert np.array(doubled).view(np.int64).tolist() == [2, 2, 2]
    assert np.asarray(in_program).view(np.int32).tolist() == [0]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constant for rounding upward is the processor's")
def test_a_rounding_mode_that_an_answer_sets_lasts():
    library, modes, upward = ctypes.CDLL(ctypes.util.find_library("m")), [], 0x800
    try:
        converse(3, lambda: (modes.append(library.fegetround()), library.fesetround(upward)))
        modes.append(library.fegetround())
    finally:
        library.fesetround(0)
    assert modes == [0, upward, upward, upward]


@pytest.mark.parametrize("kind", [ValueError, SystemExit, KeyboardInterrupt, StopIteration, GeneratorExit])
def test_what_an_answer_raises_ends_the_program_and_comes_out_whole(kind):
    error, cause, calls = kind(), OSError(), []

    def fail():
        calls.append(None)
        if len(calls) == 2:
            raise error from cause

    with pytest.raises(kind) as caught:
        converse(9, fail)
    assert caught.value is error and error.__cause__ is cause and len(calls) == 2
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    assert converse(2)[0] == [0, 4]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_raises_at_any_moment_is_never_lost():
    """Most come while XLA is running, and Python handles those as it is called back."""

    def ring(*_):
        raise TimeoutError

    compiled()
    with contextlib.ExitStack() as stack, runtime.collector_paused():  # Python drops what a finalizer raises
        stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, ring))
        for delay in np.linspace(1e-5, 1e-3, 300):
            with pytest.raises(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, delay)
                converse(10**6)
            assert DENORMAL * 2 > 0


def test_large_products_and_other_devices_do_not_ask():
    def product(size):
        return jax.make_jaxpr(jnp.dot)(*[np.zeros((size, size), np.float32)] * 2).jaxpr

    cpu, card = jax.devices("cpu")[0], type("Card", (), {"platform": "gpu"})
    assert [should_ask_host(product(size), own) for size, own in [(8, cpu), (200, cpu), (8, card)]] == [1, 0, 0]


def test_another_process_takes_the_program_from_the_cache(tmp_path):
    script = f"""
import jax, runpy
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
tests, events = runpy.run_path({__file__!r}), []
tests["runtime"].configure(), tests["runtime"].safe_options()
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
print(tests["converse"](4)[0], events.count("/jax/compilation_cache/cache_hits"))
"""
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    said = [subprocess.check_output([sys.executable, "-c", script], env=settings, text=True) for _ in range(2)]
    assert said == ["[0, 4, 12, 24] 0\n", "[0, 4, 12, 24] 1\n"]
