"""How long Ray's collectors wait for a place, on a made-up cluster whose CPUs are all taken."""

import uuid
from concurrent.futures import Future
from unittest import mock

import pytest

from reverie import ReverieWarning
from reverie.cluster import collectors


def test_collectors_wait_while_others_still_arrive_and_then_share_a_cpu(monkeypatch):
    ray, clock, arrivals = mock.MagicMock(), mock.Mock(), [Future() for _ in range(3)]
    ray.available_resources.return_value, ray.cluster_resources.return_value = {}, {"CPU": 1}
    actor = ray.remote().options().remote()
    actor.arrive.options().remote().future.side_effect = arrivals
    actor.open.remote().future.side_effect = Future
    monkeypatch.setattr(collectors, "ray", ray)
    monkeypatch.setattr(collectors, "time", clock)

    def listen_at(minutes):
        clock.monotonic.return_value = 60 * minutes
        group._receive(0)

    clock.monotonic.return_value = 0
    group = collectors.RayCollectors(None, dict, 2, 600, evaluates=False)
    group.reset(0, 0)
    group.reset(1, 1)
    arrivals[0].set_result(uuid.uuid4())
    listen_at(0.9)
    listen_at(1.8)
    ray.kill.assert_not_called()
    with pytest.warns(ReverieWarning, match="share those that are busy"):
        listen_at(2)
    ray.kill.assert_called_once()
