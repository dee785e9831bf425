"""What a trial decides about observations and actions, and that a stored reading outlasts a fresh one."""

import dataclasses
import json
import sys

import gymnasium
import numpy as np
import pytest
from envs.toy_tasks import Counter, Sampled, Showing, read
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from reverie import InputError, ReverieWarning
from reverie.envs.config import EnvConfig
from reverie.envs.hosted.checked import CheckedEnv, EnvFault
from reverie.envs.hosted.pixels import PixelEnv
from reverie.spaces.observations import Spaces
from reverie.spaces.summary import reading_lines
from reverie.storage.formats import upgraded_header

NOON = 1_750_000_000


def through_json(spaces):
    return Spaces.from_json(json.loads(json.dumps(dataclasses.asdict(spaces))))


def bytes_up_to(tops, shape):
    return Showing(
        Box(0, 255, shape, np.uint8), lambda random: random.integers(np.add(tops, 1), size=shape, dtype="u1")
    )


def clock(start, dtype=np.int64):
    return Showing(Box(0, 2**62, (2,), dtype), lambda random: np.array([start + random.integers(99), 3], dtype))


def test_a_plain_vector_costs_two_resets_and_a_step():
    env = Showing(Box(-9, 9, (4,)), lambda random: random.normal(size=4))
    assert reading_lines(read(env)) == [
        "observation: 4 numbers",
        "actions: 2, from 0 to 1",
        "mask: none, so every action is allowed",
    ]
    assert env.calls == 3


@pytest.mark.parametrize(
    ("tops", "shape", "scaling"),
    [
        (3, (7, 7, 3), "running"),
        (0, (6, 7, 1), "running"),
        ((3, 200), (9, 9, 2), "running"),
        (9, (40, 40), "running"),
        (200, (7, 7, 3), "pixels"),
        ((3, 200, 200), (40, 40, 3), "pixels"),
        (0, (40, 40), "pixels"),
    ],
)
def test_bytes_are_pixels_unless_they_stay_small(tops, shape, scaling):
    assert read(bytes_up_to(tops, shape)).images[0].scaling == scaling


def test_a_picture_that_fades_in_is_pixels():
    env = Showing(Box(0, 255, (40, 40), np.uint8), lambda _: np.full((40, 40), 4 * env.calls))
    assert read(env).images[0].scaling == "pixels"


@pytest.mark.parametrize(
    ("start", "dtype"), [(NOON, np.int64), (NOON, np.float64), (NOON * 10**9, np.int64), (NOON, np.uint64)]
)
def test_large_numbers_keep_their_small_differences(start, dtype):
    spaces = through_json(read(clock(start, dtype)))
    early, late = (spaces.encode(np.array([start + wait, 3], dtype), None, 0).vector for wait in (-1, 0))
    assert (late - early).tolist() == [1, 0] and late[1] == 3
    assert "is subtracted from one" in reading_lines(spaces)[0]


@pytest.mark.parametrize("choices", [(1e9, 0.5), (2e9,)], ids=["at times", "at its bound"])
def test_a_large_number_that_stands_for_nothing_there_gets_no_offset(choices):
    env = Showing(Box(0, 2e9, (1,)), lambda _: [choices[env.calls // 5 % len(choices)]])
    assert read(env).parts[0].offsets == ()


def test_categories_may_start_anywhere():
    spaces = read(Sampled(Discrete(3, start=2**40)))
    assert spaces.encode(2**40 + 2, None, 0).codes.tolist() == [2]


def test_numbers_in_an_array_of_objects_are_read():
    row = np.array([2.5, 7, True], object)
    assert read(Showing(Box(0, 9, (3,)), lambda _: row)).encode(row, None, 0).vector.tolist() == [2.5, 7, 1]
    with pytest.raises(InputError, match="not numeric"):
        read(Showing(Box(0, 9, (2,)), lambda _: np.array([2.5, "7"], object)))


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (MultiBinary(3), 8),
        (MultiBinary([2, 2]), 16),
        (Box(-1, 1, (2,), np.int8), 9),
        (Box(0, 1, (2,), bool), 4),
        (Tuple([Discrete(2), Discrete(3, start=-1)]), 6),
        (Dict(arm=Tuple([MultiBinary(2), Discrete(2)]), gear=MultiDiscrete([3], start=[1])), 24),
    ],
)
def test_every_action_of_a_discrete_space_has_one_number(space, count):
    actions = through_json(read(Sampled(Discrete(1), space))).actions
    decoded = [actions.decode(number) for number in range(actions.count)]
    assert all(action in space for action in decoded)
    assert [actions.code(action) for action in decoded] == list(range(count))


class Growing(Counter):
    def __init__(self, sizes):
        super().__init__()
        self.sizes = iter(sizes)

    def reset(self, **arguments):
        self.action_space = Discrete(next(self.sizes))
        return super().reset(**arguments)


def test_the_first_reset_may_set_the_actions_and_no_later_call_may_change_them():
    spaces = read(Growing([9] * 9))
    assert spaces.actions.count == 9
    instance = CheckedEnv(gymnasium.Wrapper(Growing([9, 9, 4])), spaces, None)
    instance.reset(0), instance.reset(1)
    with pytest.raises(EnvFault, match=r"reset.*changed to Discrete\(4\).*action_mask"):
        instance.reset(2)
    instance.env.unwrapped.action_space = Discrete(5)
    with pytest.raises(EnvFault, match=r"step.*changed to Discrete\(5\)"):
        instance.receive()


def test_a_multi_agent_environment_is_named_as_such():
    env = Counter()
    env.possible_agents, env.action_space = ["left", "right"], lambda agent: Discrete(2)
    with pytest.raises(InputError, match="multi-agent"):
        read(env)


def test_only_a_terminated_step_may_have_no_observation():
    read(Counter(lambda *_: (None, 1.0, True, False, {})))
    for flags, message in [((False, True), "truncated step"), ((False, False), "not numeric")]:
        with pytest.raises(InputError, match=message):
            read(Counter(lambda *_, flags=flags: (None, 1.0, *flags, {})))


def test_only_a_terminated_step_may_leave_its_categories():
    env = Sampled(Discrete(3))
    env.step = lambda action: (3, 1.0, True, False, {})
    read(env)
    env.step = lambda action: (3, 1.0, False, True, {})
    with pytest.raises(InputError, match="outside its categories"):
        read(env)


def test_learning_from_pixels_spends_no_episode_on_their_size():
    env = Showing(Discrete(1), lambda _: 0)
    env.render = lambda: np.zeros((20, 30, 3), np.uint8)
    pixels = PixelEnv(env, EnvConfig(pixels=True, pixel_size=(10, 15), grey=True))
    assert env.calls == 0
    assert pixels.observation_space.shape == (10, 15, 1) == pixels.reset(seed=0)[0].shape


@pytest.mark.parametrize("call", ["reset", "step", "action_masks"])
def test_an_environment_that_exits_has_failed(call):
    env = Counter()
    setattr(env, call, lambda *_, **__: sys.exit(0))
    with pytest.raises(InputError, match=rf"{call}\(\).* called sys.exit\(0\)"):
        read(env)


def test_a_failing_close_only_warns():
    env = Counter()
    env.close = sys.exit
    with pytest.warns(ReverieWarning, match=r"close\(\) called sys.exit"):
        CheckedEnv(env, read(env), None).close()


def room(name="MiniGrid-Empty-Random-5x5-v0"):
    pytest.importorskip("minigrid")
    return gymnasium.make(name, disable_env_checker=True)


def test_a_one_hot_minigrid_view_has_a_channel_for_each_category():
    wrappers = pytest.importorskip("minigrid.wrappers")
    [part] = read(wrappers.ImgObsWrapper(wrappers.OneHotPartialObsWrapper(room()))).parts
    assert (part.image_shape, part.scaling) == ((7, 7, 20), "none")


def test_a_stack_of_minigrid_views_is_categories():
    wrappers = pytest.importorskip("minigrid.wrappers")
    spaces = read(gymnasium.wrappers.FrameStackObservation(wrappers.ImgObsWrapper(room()), 2))
    assert spaces.code_sizes == (11, 6, 4) * 98


def test_a_mission_that_never_changes_is_left_out():
    assert "observation['mission']: left out, as a text that does not change" in reading_lines(read(room()))


@pytest.mark.parametrize("name", ["MiniGrid-GoToDoor-5x5-v0", "BabyAI-PickupLoc-v0"])
def test_missions_that_differ_have_different_codes(name):
    env = room(name)
    part = through_json(read(env)).parts[-1]
    texts = {env.reset(seed=seed)[0]["mission"] for seed in range(100, 130)}
    texts |= {"go on " * 30 + end for end in ("home", "west")}
    assert len({part.check(text, ()).tobytes() for text in texts}) == len(texts) > 5


def test_a_stored_reading_stands_while_the_declared_spaces_do():
    stored = read(clock(NOON))
    assert read(clock(NOON + 10**6), stored) is stored
    assert read(Sampled(Box(0, 1, (3,))), stored) != stored
    assert read(Sampled(Box(0, 1, (2,)), Discrete(3)), stored) != stored
    picture = read(bytes_up_to(200, (8, 8, 3)))
    assert read(bytes_up_to(3, (8, 8, 3)), picture) is picture
    assert read(Sampled(Box(0, 1, (8, 8, 3))), picture) != picture
    assert read(Sampled(Discrete(4)), read(Sampled(Discrete(3)))).code_sizes == (4,)


def test_format_1_keeps_its_actions_and_its_lack_of_a_mask():
    part = {"path": [], "shape": [2], "role": "vector"}
    old = Spaces.from_json(
        upgraded_header({"spaces": {"parts": [part], "actions": {"sizes": [2], "starts": [0]}}}, 1)["spaces"]
    )
    assert read(Growing([9] * 9), old) is old
    masked = Counter()
    masked.action_masks = lambda: [1, 0]
    assert read(masked, old) is old
    assert read(masked, read(Counter())).actions.masked
