"""The exit status tells the truth, whatever a command raises and whatever becomes of its streams."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from reverie.cli.main import run

# A stand-in for the commands, so that these processes need no JAX.
SCRIPT = """
import gc, os, signal, sys, threading, time, types, warnings
def dispatch(tokens):
{body}
sys.modules["reverie.cli.dispatch"] = types.SimpleNamespace(dispatch=dispatch)
from reverie.cli import main
main.EXIT_SECONDS = 0.1
main.main()
"""


def command(*lines, folder=None, redirection="", **streams):
    script = SCRIPT.format(body="\n".join(f"    {line}" for line in lines))
    words = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-c", script]
    return subprocess.run(words, cwd=folder, text=True, timeout=300, **{"stderr": subprocess.PIPE} | streams)


@pytest.mark.parametrize("error", [SystemExit(0), BrokenPipeError(), GeneratorExit()], ids=repr)
def test_no_error_passes_for_success(monkeypatch, capsys, error):
    def fail(tokens):
        raise error

    monkeypatch.setattr("reverie.cli.dispatch.dispatch", fail)
    assert run([]) == 1
    assert capsys.readouterr().err.startswith(f"Error: {type(error).__name__}")


@pytest.mark.parametrize("redirection", ["", ">&- 2>&-"], ids=["the reader has gone", "closed"])
def test_the_work_goes_on_with_nowhere_to_print(tmp_path, redirection):
    reader, writer = os.pipe()
    os.close(reader)
    work = ["log = open('log', 'w')", "warnings.warn('hm')", "print('so', flush=True)", "log.write(str(log.fileno()))"]
    ended = command(*work, "log.close()", folder=tmp_path, redirection=redirection, stdout=writer, stderr=writer)
    os.close(writer)
    assert ended.returncode == 0
    assert int((tmp_path / "log").read_text()) > 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_that_a_full_disk_lost_is_a_failure():
    ended = command("print('the result')", redirection=">/dev/full")
    assert ended.returncode == 1 and "Could not write the output" in ended.stderr


def test_a_thread_that_a_failure_leaves_behind_does_not_keep_the_process():
    assert command("threading.Thread(target=time.sleep, args=[1000]).start()", "raise OSError").returncode == 1


def test_a_signal_that_lands_in_a_finaliser_is_not_lost():
    lines = ["class Doomed:", "    __del__ = lambda self: signal.raise_signal(signal.SIGTERM)", "Doomed()"]
    ended = command(*lines, "for _ in range(6000): time.sleep(0.01)")
    assert (ended.returncode, ended.stderr) == (130, "Interrupted.\n")


@pytest.mark.parametrize("library", ["cyclopts", "numpy"])
def test_a_signal_while_a_library_loads_gives_no_traceback(tmp_path, library):
    (tmp_path / f"{library}.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGTERM)\nfinally:\n    raise ImportError"
    )
    words = [sys.executable, "-m", "reverie", "train", "dqn", "CartPole-v1"]
    ended = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (ended.returncode, ended.stderr) == (130, "Interrupted.\n")
