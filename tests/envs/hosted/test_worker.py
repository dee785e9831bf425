import contextlib
import os
import subprocess
import sys
import threading

import gymnasium
import psutil
import pytest
from envs.toy_tasks import Counter, Licensed
from made_envs import source_of

from reverie import InputError
from reverie.envs.config import EnvConfig
from reverie.envs.hosted.checked import EnvFault


@contextlib.contextmanager
def remote(factory, count=1, **settings):
    with contextlib.closing(source_of(EnvConfig(subprocess=True, **settings), factory)) as source:
        instances = source.instances(count)
        for instance in instances:
            instance.reset(seed=0)
        yield instances


def step(instance):
    instance.send(1)
    return instance.receive()


def test_each_subprocess_may_hold_its_own_single_instance():
    with remote(Licensed, count=2) as instances:
        assert [step(instance).reward for instance in instances] == [1, 1]


def test_an_id_that_this_program_registered_reaches_the_subprocess(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("ByHand-v0", Counter, max_episode_steps=1)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with remote(None, id=spec.id) as (instance,):
        assert step(instance).truncated


def test_printing_does_no_harm_and_a_fault_comes_back():
    with (
        remote(lambda: Counter(lambda *_: print("chatter", flush=True) or 1 / 0, at=2)) as (instance,),
        pytest.raises(EnvFault, match=r"step\(\) raised ZeroDivisionError"),
    ):
        step(instance), step(instance)


def test_a_process_that_dies_is_reported():
    with (
        remote(lambda: Counter(lambda *_: os._exit(7), at=2)) as (instance,),
        pytest.raises(EnvFault, match="ended its process with status 7"),
    ):
        step(instance), step(instance)


HANGING = """
import ctypes, os, subprocess, sys
from reverie.envs.hosted.worker import RemoteEnv

def hang():
    print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
    ctypes.PyDLL(None).sleep(600)  # it keeps the interpreter's lock, so no other thread runs

instance = RemoteEnv(hang)
sys.stdin.readline()
instance.close()
"""


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_hanging_process_and_its_simulator_end_with_their_parent(is_killed):
    with subprocess.Popen([sys.executable, "-c", HANGING], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        worker, simulator = (psutil.Process(int(word)) for word in parent.stderr.readline().split())
        if is_killed:
            parent.kill()
        try:
            parent.communicate(timeout=60)  # the pipe closes once all three have ended
        except subprocess.TimeoutExpired:
            worker.kill(), simulator.kill(), parent.kill()
            raise
    assert parent.returncode == (-9 if is_killed else 0)


def test_a_factory_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to a subprocess"), remote(lambda: lock and Counter()):
        pass
