import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from gymnasium.utils.env_checker import check_env

import reverie
from reverie.envs.tasks.dist_shift import AGENT, EMPTY, FLOOR, GOAL, KEY, LAVA, DistShift, State
from reverie.envs.tasks.lava_maps import LavaMap

SEED = jax.random.key(0)


def corner(key=None):
    """3×3: the agent at (0, 0) facing east, lava at (1, 0), and the goal at (2, 0)."""
    layout = LavaMap(jnp.zeros((3, 3), bool).at[1, 0].set(True), jnp.array([0, 0]), jnp.array([2, 0]), key)
    return State(layout, layout.start, jnp.int32(0), jnp.bool_(False), None)


def first_frames(count, **kwargs):
    env = DistShift(**kwargs)
    return np.asarray(jax.jit(jax.vmap(lambda key: env.observe(env.reset(key))))(jax.random.split(SEED, count)))


def where(frames, kind):
    found = np.argwhere(frames[..., 0] == kind)
    assert found[:, 0].tolist() == list(range(len(frames)))  # exactly one on each map
    return found.T


def regions(frames):
    """Numbers each map's areas that steps across no lava connect."""
    neighbours = np.zeros((3, 3, 3), bool)
    neighbours[1] = scipy.ndimage.generate_binary_structure(2, 1)
    return scipy.ndimage.label(frames[..., 0] != LAVA, neighbours)[0]


def play(env, state, actions):
    rewards = []
    for action in actions:
        state, reward, terminated = env.step(state, jnp.int32(action), SEED)
        rewards.append((float(reward), bool(terminated)))
    return state, rewards


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ("v1", (0.922745, 0.941480, 0)),
        ("v2", (0, 0.970299, 0.960596, 0.960596)),
        ("v3", (0.960596, 0, 0.970299, 0.960596)),
    ],
)
def test_the_oracle_gives_the_worked_values(actions, expected):
    assert jax.jit(DistShift(3, actions).optimal_values)(corner()) == pytest.approx(expected, abs=1e-5)


def test_ten_thousand_maps_are_solvable_with_the_exact_count_of_lava():
    frames = first_frames(10_000, spread=0)
    start, goal, region = where(frames, AGENT), where(frames, GOAL), regions(frames)
    assert ((frames[..., 0] == LAVA).sum(axis=(1, 2)) == 16).all()
    assert (region[*start] == region[*goal]).all()
    assert not (frames[:, [0, 7], :, 0] == LAVA).any()
    assert set(start[1] + goal[1]) == {7} and set(start[1]) == {0, 7}
    for drawn, kinds in ((start[1] // 7, 2), (start[2], 8), (goal[2], 8), (frames[*start, 2], 4)):
        assert np.bincount(drawn) / 10_000 == pytest.approx([1 / kinds] * kinds, abs=0.02)
    lava = (frames[..., 0] == LAVA).mean(axis=0)
    assert np.abs(lava - lava[:, ::-1]).max() < 0.03  # carving leans neither north nor south


def test_a_transposed_map_with_a_key_is_crossed_from_north_to_south():
    frames = first_frames(2000, size=(5, 7), actions="v3", key=True, transposed=True, difficulty=0.5, routes=2)
    start, goal, key, region = *(where(frames, kind) for kind in (AGENT, GOAL, KEY)), regions(frames)
    assert frames.shape[1:] == (5, 7, 3) and set(start[2] + goal[2]) == {6} and set(key[2]) == {1, 2, 3, 4, 5}
    assert set(start[1]) == set(goal[1]) == set(range(5))
    assert set((frames[..., 0] == LAVA).sum(axis=(1, 2))) == {11, 12, 13}  # 45% to 55% of 25
    assert (region[*start] == region[*goal]).all() and (region[*start] == region[*key]).all()


def test_the_densest_map_is_still_solvable_and_a_denser_one_is_refused():
    frames = first_frames(50, size=4, difficulty=0.75, spread=0)
    assert ((frames[..., 0] == LAVA).sum(axis=(1, 2)) == 6).all()
    assert (regions(frames)[*where(frames, AGENT)] == regions(frames)[*where(frames, GOAL)]).all()
    with pytest.raises(reverie.InputError, match=r"no way across a 4×4 map.*within 0\.75"):
        DistShift(4, difficulty=0.9)


def test_lava_ends_with_nothing_and_the_goal_with_one():
    env = DistShift(3, "v2")
    assert play(env, corner(), [0])[1] == [(0, True)]
    assert play(env, corner(), [2, 1, 0, 0, 3])[1] == [(0, False)] * 4 + [(1, True)]
    assert env.observe(corner())[:, 0].tolist() == [[AGENT, 0, 0], [LAVA, 0, 0], [GOAL, 1, 0]]
    assert env.max_steps == 36


def test_the_goal_is_an_ordinary_cell_until_the_key_is_held():
    env, start = DistShift(3, "v3", key=True), corner(key=jnp.array([1, 2]))
    on_goal, rewards = play(env, start, [2, 0, 1, 0])
    assert on_goal.position.tolist() == [2, 0] and rewards == [(0, False)] * 4
    end, rewards = play(env, on_goal, [3, 1, 2, 3, 0, 1])
    assert rewards == [(0, False), (0, False), (0.5, False), (0, False), (0, False), (0.5, True)]
    assert env.observe(end)[1, 2].tolist() == [FLOOR, 2, 0]
    assert env.optimal_values(on_goal, 0.9).max() == pytest.approx(0.5 * 0.9**2 + 0.5 * 0.9**5)


def test_it_is_a_gymnasium_environment_whose_colours_can_distract():
    env = gymnasium.make("DistShift-v0", color_distraction=True, actions="v1", render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=True)
    before, after = env.reset(seed=1)[0], env.step(0)[0]
    assert before.dtype == np.uint8 and before.shape == (8, 8, 3) and env.render().shape == (120, 120, 3)
    assert (before[..., 0] == after[..., 0]).all() and (before[..., 1] != after[..., 1]).mean() > 0.6
    assert set(after[after[..., 0] == EMPTY][:, 1]) == set(range(6)) and after[after[..., 0] == AGENT][0, 1] == 0


@pytest.mark.parametrize(
    "kwargs", [{"size": 2}, {"actions": "v4"}, {"key": True}, {"difficulty": "hard"}, {"routes": 0}]
)
def test_bad_arguments_are_refused(kwargs):
    with pytest.raises(reverie.InputError, match="DistShift"):
        DistShift(**kwargs)
