import jax
import numpy as np
import pytest

from reverie.envs.names.games import minatar_factory


def game(env_id, **kwargs):
    return minatar_factory(env_id)(**kwargs)


@pytest.mark.parametrize(
    ("name", "channels", "actions"),
    [("Asterix", 4, 5), ("Breakout", 4, 3), ("Freeway", 7, 3), ("Seaquest", 10, 6), ("SpaceInvaders", 6, 4)],
)
def test_games_have_the_originals_spaces(name, channels, actions):
    minimal, full = game(f"MinAtar/{name}-v1"), game(f"MinAtar/{name}-v0")
    assert minimal.observation_space.shape == (10, 10, channels)
    assert (minimal.action_space.n, full.action_space.n) == (actions, 6)


@pytest.mark.parametrize(("kwargs", "share"), [({}, 0.1), ({"sticky_action_prob": 0}, 0)])
def test_the_last_action_sticks_one_time_in_ten(kwargs, share):
    env = game("MinAtar/Breakout-v1", **kwargs)

    def stays(key):
        first = env.reset(key)
        moved = env.step(first, 1, jax.random.fold_in(key, 1))[0]
        return (env.observe(first)[..., 0] == env.observe(moved)[..., 0]).all()  # the paddle

    found = np.mean(jax.jit(jax.vmap(stays))(jax.random.split(jax.random.key(0), 4000)))
    assert found == pytest.approx(share, abs=0.015)
