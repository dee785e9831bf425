"""Every form of mask, from every source, allows exactly what the environment does."""

import itertools
import math

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from envs.toy_tasks import Counter, Sampled, read
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st

from reverie import InputError
from reverie.envs.config import EnvConfig
from reverie.envs.hosted.checked import CheckedEnv, EnvFault
from reverie.envs.hosted.pixels import PixelEnv
from reverie.spaces.summary import reading_lines

SOURCES = ("info action_mask", "info action_masks", "method action_masks", "entry action_mask", "entry mask")
FORMS = ("combinations", "table", "joined", "rows", "apart", "by key")
KEYS = "zyx"  # out of order on purpose


class Guarded(gymnasium.Env):
    """Forbids some choices of each dimension at every step, says so in one way, and raises if one is taken."""

    def __init__(self, sizes, source, form, kind="MultiDiscrete"):
        self.sizes, (self.place, self.name), self.form = sizes, source.split(), form
        choices = [Discrete(size) for size in sizes]
        self.action_space = {
            "MultiDiscrete": MultiDiscrete(sizes),
            "Box": Box(0, np.array(sizes) - 1, dtype=np.int16),
            "Tuple": Tuple(choices),
            "Dict": Dict(list(zip(KEYS, choices, strict=False))),
        }["Dict" if form == "by key" else kind]
        self.observation_space = Discrete(1)
        self.draw()
        if self.place == "entry":
            self.observation_space = Dict({"obs": Discrete(1), self.name: space_of(self.mask())})
        if self.place == "method":
            setattr(self, self.name, self.mask)

    def draw(self):
        self.open = [
            self.np_random.permutation(np.arange(size) <= self.np_random.integers(size)) for size in self.sizes
        ]

    def table(self):
        return np.array([all(flags) for flags in itertools.product(*self.open)]).reshape(self.sizes)

    def mask(self):
        return {
            "combinations": self.table().ravel(),
            "table": self.table(),
            "joined": np.concatenate(self.open),
            "rows": np.array([np.pad(row, (0, max(self.sizes) - len(row))) for row in self.open]),
            "apart": tuple(self.open),
            "by key": dict(sorted(zip(KEYS, self.open, strict=False))),
        }[self.form]

    def show(self):
        self.draw()
        named = {self.name: self.mask()}
        return {"obs": 0, **named} if self.place == "entry" else 0, named if self.place == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        assert action in self.action_space
        choices = [action[key] for key in KEYS[: len(action)]] if isinstance(action, dict) else action
        assert self.table()[tuple(choices)], f"{action} is forbidden"
        observation, info = self.show()
        return observation, 0.0, False, False, info

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def space_of(mask):
    if isinstance(mask, dict):
        return Dict({key: space_of(own) for key, own in mask.items()})
    return Tuple(map(space_of, mask)) if isinstance(mask, tuple) else MultiBinary(mask.shape)


def assert_obeyed(env, spaces):
    instance, random = CheckedEnv(env, spaces, None), np.random.default_rng(0)
    frame = instance.reset(seed=1)
    for _ in range(10):
        np.testing.assert_array_equal(frame.mask, env.unwrapped.table().ravel())
        instance.send(int(random.choice(np.flatnonzero(frame.mask))))
        frame = instance.receive().frame


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    st.sampled_from(SOURCES),
    st.sampled_from(FORMS),
    st.sampled_from(["MultiDiscrete", "Box", "Tuple", "Dict"]),
)
def test_no_forbidden_action_is_sent_whatever_form_the_mask_has(sizes, source, form, kind):
    env, layout = Guarded(sizes, source, form, kind), "combinations" if form in FORMS[:2] else "dimensions"
    is_against_its_name = source.endswith("masks") and layout == "combinations" and sum(sizes) == math.prod(sizes)
    try:
        spaces = read(env, mask_layout=layout if is_against_its_name else "auto")
    except InputError as error:
        assert f"env.mask_layout {layout}" in str(error)
        assert math.prod(sizes) in (sum(sizes), len(sizes) * max(sizes))
        spaces = read(env, mask_layout=layout)
    assert_obeyed(env, spaces)


@pytest.mark.parametrize(
    ("sizes", "source", "form"),
    [
        ([2, 3], "info action_mask", "rows"),
        ([2, 3], "entry action_mask", "table"),
        ([2, 2], "info action_mask", "combinations"),
        ([2, 2], "method action_masks", "joined"),
        ([2, 2], "entry action_mask", "apart"),
    ],
)
def test_a_shape_with_two_meanings_is_settled_by_the_trial_or_by_convention(sizes, source, form):
    env = Guarded(sizes, source, form)
    assert_obeyed(env, read(env))


@pytest.mark.parametrize("form", ["rows", "joined"])
def test_a_mask_that_keeps_two_meanings_is_refused(form):
    with pytest.raises(InputError, match=r"two readings.*env.mask_layout dimensions"):
        read(Guarded([2, 2], "info action_mask", form))


def test_rows_that_turn_out_to_be_a_table_are_an_error():
    spaces = read(Guarded([2, 3], "info action_mask", "rows"))
    env = Guarded([2, 3], "info action_mask", "rows")
    env.mask = lambda: np.ones((2, 3))
    with pytest.raises(EnvFault, match="Pad them with 0"):
        CheckedEnv(env, spaces, None).reset(0)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: gymnasium.wrappers.TimeLimit(gymnasium.Wrapper(env), 99),
        lambda env: gymnasium.wrappers.FrameStackObservation(env, 3),
        lambda env: PixelEnv(env, EnvConfig(pixels=True, pixel_size=(), action_plane=True)),
    ],
    ids=["plain", "stack", "pixels"],
)
@pytest.mark.parametrize("source", ["method action_masks", "entry action_mask"])
def test_a_mask_holds_under_wrappers(wrap, source):
    env = wrap(Guarded([2, 3], source, "joined", "Tuple"))
    assert_obeyed(env, read(env))


def test_a_batch_of_observations_brings_its_masks_also_in_compiled_code():
    spaces = read(Guarded([2, 3], "entry action_mask", "joined"))
    masks, expected = [[0, 1, 1, 0, 1], [1, 1, 0, 1, 0]], [[0, 0, 0, 1, 0, 1], [0, 1, 0, 0, 1, 0]]
    np.testing.assert_array_equal(spaces.encode({"action_mask": masks, "obs": [0, 0]}, None, 0, (2,)).mask, expected)
    arrays = [jnp.array(masks), jnp.zeros(2, int)]
    np.testing.assert_array_equal(spaces.assemble(arrays, None, 0, (2,), jnp).mask, expected)


@pytest.mark.parametrize(
    ("source", "line"),
    [("info legal", "info['legal']"), ("method legal", "legal()"), ("entry legal", "observation['legal']")],
)
def test_a_mask_of_any_name_can_be_named(source, line):
    env = Guarded([3], source, "joined")
    assert_obeyed(env, spaces := read(env, action_mask="legal"))
    assert reading_lines(spaces)[-1] == f"mask: from {line}"
    with pytest.raises(InputError, match="'legl' is no key"):
        read(env, action_mask="legl")


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Dict(board=Discrete(3), mask=MultiBinary(2)), "env.action_mask mask"),
        (Dict(action_mask=MultiBinary(5)), "5 flags for 2 actions"),
        (Dict(action_mask=Box(2, 3, (2,))), "other numbers than 0 and 1"),
        (Dict(a=Dict(action_mask=MultiBinary(2)), b=Dict(action_mask=MultiBinary(2))), "action_mask a.action_mask"),
    ],
)
def test_an_entry_that_may_not_be_the_mask_is_refused_with_advice_that_works(space, message):
    with pytest.raises(InputError, match=f"{message}.* off"):
        read(Sampled(space))
    assert not read(Sampled(space), action_mask="off").actions.masked


def test_a_method_that_wants_a_state_is_no_mask():
    env = Counter()
    env.action_mask = lambda state: [1, 0]
    assert not read(env).actions.masked


def test_a_mask_that_appears_late_is_an_error_under_either_name():
    with pytest.raises(InputError, match="action_masks, but the first reset"):
        read(Counter(lambda *result: (*result[:4], {"action_masks": [1, 0]})))
