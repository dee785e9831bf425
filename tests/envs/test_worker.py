import contextlib
import os
import threading

import gymnasium
import pytest
from envs.toy_tasks import Counter, Licensed

from reverie import InputError
from reverie.envs.checked import EnvFault
from reverie.envs.config import EnvConfig
from reverie.envs.source import EnvSource


@contextlib.contextmanager
def remote(factory, count=1, **settings):
    with contextlib.closing(EnvSource(EnvConfig(subprocess=True, **settings), factory)) as source:
        copies = source.copies(count)
        for copy in copies:
            copy.reset(seed=0)
        yield copies


def step(copy):
    copy.send(1)
    return copy.receive()


def test_each_subprocess_may_hold_its_own_single_instance():
    with remote(Licensed, count=2) as copies:
        assert [step(copy).reward for copy in copies] == [1, 1]


def test_an_id_that_this_program_registered_reaches_the_subprocess(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("ByHand-v0", Counter, max_episode_steps=1)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with remote(None, id=spec.id) as (copy,):
        assert step(copy).truncated


def test_printing_does_no_harm_and_a_fault_comes_back():
    with (
        remote(lambda: Counter(lambda *_: print("chatter", flush=True) or 1 / 0, at=2)) as (copy,),
        pytest.raises(EnvFault, match=r"step\(\) raised ZeroDivisionError"),
    ):
        step(copy), step(copy)


def test_a_process_that_dies_is_reported():
    with (
        remote(lambda: Counter(lambda *_: os._exit(7), at=2)) as (copy,),
        pytest.raises(EnvFault, match="ended its process with status 7"),
    ):
        step(copy), step(copy)


def test_a_factory_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to a subprocess"), remote(lambda: lock and Counter()):
        pass
