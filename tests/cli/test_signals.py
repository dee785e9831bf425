"""Real processes that are interrupted and killed. Their runs are far too long to end before that."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import pytest
from run_folders import assert_same_run, saved_step, summary, train_tiny

import reverie
from reverie.cli.main import run

SETTINGS = {"checkpoint.seconds": 0, "log.every": 20, "agent.epsilon": 0.3, "optimiser.learning_rate": 1e-3}
PATIENCE_SECONDS = 300  # only so that a broken run fails and does not hang


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("begun"), SETTINGS, steps=100).folder


@pytest.fixture
def folder(begun, tmp_path):
    return shutil.copytree(begun, tmp_path / "my run")


@contextlib.contextmanager
def resuming(folder, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "reverie", "resume", folder, "--steps", "1000M"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "140"}
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def wait_for_progress(folder, process):
    step = saved_step(folder)
    wait_until(lambda: saved_step(folder) > step, process)


def freeze_in_a_save(folder, process):
    """Stops the process, and leaves it stopped only if it has a file half written."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    if any(folder.glob(".partial/*")):
        return True
    process.send_signal(signal.SIGCONT)
    return False


def test_sigterm_saves_and_exits_130_and_until_then_no_other_process_can_write(folder, capsys):
    with resuming(folder) as process:
        wait_for_progress(folder, process)
        assert run(["resume", str(folder)]) == 2
        assert "Another process is writing" in capsys.readouterr().err
        process.terminate()
        out, err = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 130
    assert err.endswith(f"at step {saved_step(folder):,}, and saved. Continue with: reverie resume '{folder}'\n")
    assert summary(folder)["status"] == "interrupted"
    assert out.startswith("step ") and "\x1b" not in out


def test_a_terminal_gets_a_live_bar_and_ctrl_c_saves_and_exits_130(folder):
    screen, terminal = pty.openpty()
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, resuming(folder, terminal) as process:
        os.close(terminal)
        while shown.count(b"/1,000,000,000") < 2:
            shown += reader.read(4096)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while more := reader.read(4096):
                shown += more
        assert process.wait(PATIENCE_SECONDS) == 130
    assert (summary(folder)["status"], summary(folder)["steps"]) == ("interrupted", saved_step(folder))
    assert b"\r\x1b[2K" in shown, "the line is drawn again in place"
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l"), "the cursor comes back"


def test_a_hang_up_saves_although_the_terminal_is_gone(folder, request):
    # Under nohup, the child would inherit an ignored SIGHUP.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    screen, terminal = pty.openpty()
    with resuming(folder, terminal) as process:
        os.close(terminal)
        wait_for_progress(folder, process)
        os.close(screen)
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(PATIENCE_SECONDS) == 130
    assert (summary(folder)["status"], summary(folder)["steps"]) == ("interrupted", saved_step(folder))


def test_a_run_killed_three_times_ends_with_the_same_bits(folder, tmp_path):
    for in_a_save in (False, True, False):
        with resuming(folder) as process:
            wait_for_progress(folder, process)
            if in_a_save:
                wait_until(lambda: freeze_in_a_save(folder, process), process)
        assert process.returncode == -signal.SIGKILL
    total = saved_step(folder) + 100
    straight = train_tiny(tmp_path / "straight", SETTINGS | {"checkpoint.seconds": 3600}, steps=total)
    assert_same_run(reverie.resume(folder, steps=total), straight)
