import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from envs.brief_runs import train_briefly
from untrained import untrained

import reverie
from reverie.settings.policy_file import read_policy

RECALL = '''
import gymnasium

class Recall(gymnasium.Env):
    """Shows a cue of -1 or 1, and then a blank. Naming the cue at the blank pays 100."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.choice([-1, 1]), 0
        return [self.cue], {}

    def step(self, action):
        self.age += 1
        return [0], 100 * (self.age == 2 and action == self.cue), self.age == 2, False, {}
'''
BLANK = [0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its environment's file is gone by the time that any test sees it."""
    folder = tmp_path_factory.mktemp("recall")
    (folder / "recall.py").write_text(RECALL)
    settings = {"env.frame_stack": 2, "eval.episodes": 8, "eval.period": 1000}
    run = train_briefly(f"{folder}/recall.py:Recall", folder / "run", settings, steps=2000, seed=3, seeds=2)
    (folder / "recall.py").rename(folder / "moved.py")
    return run


@pytest.fixture(scope="module")
def loaded(run):
    return reverie.load(run)


@pytest.fixture
def policy(loaded):
    loaded.reset()
    return loaded


@pytest.mark.parametrize("cue", [-1, 1])
def test_the_stack_remembers_the_cue(policy, cue):
    policy([cue])
    action = policy(np.zeros(1))
    assert (type(action), action) == (int, cue)


def test_each_member_of_a_batch_has_its_own_stack(policy):
    policy([[1], [-1], [1]])
    assert policy(np.zeros((3, 1))).tolist() == [1, -1, 1]


def test_values_are_in_the_environments_units(policy):
    np.testing.assert_allclose(policy.values([1]), [90, 90, 90], atol=5)
    policy([1])
    np.testing.assert_allclose(policy.values(BLANK), [0, 0, 100], atol=5)


def test_values_leave_the_stack_alone(policy):
    policy([-1])
    before = policy.values(BLANK)
    assert policy.values([[1], [1]]).shape == (2, 3)
    np.testing.assert_array_equal(policy.values(BLANK), before)


def test_reset_forgets_the_episode(policy):
    fresh = policy.values(BLANK)
    policy([1])
    assert not np.array_equal(policy.values(BLANK), fresh)
    policy.reset()
    np.testing.assert_array_equal(policy.values(BLANK), fresh)


def test_one_row_of_a_batch_starts_again_while_the_others_go_on(policy):
    fresh = policy.values([BLANK, BLANK])
    policy([[1], [-1]])
    remembered = policy.values([BLANK, BLANK])
    policy.reset(np.array([True, False]))
    assert policy.values([BLANK, BLANK]).tolist() == [fresh[0].tolist(), remembered[1].tolist()]
    assert policy([[-1], BLANK])[1] == -1
    assert policy([BLANK, [1]])[0] == -1


def test_a_row_that_starts_again_forgets_its_age_and_its_last_action(tmp_path):
    settings = {"env.pixels": True, "env.pixel_size": [20, 20], "env.action_plane": True, "net.elapsed_steps": True}
    policy = reverie.load(untrained(tmp_path, "dqn", "CartPole-v1", settings))
    pictures = np.random.default_rng(0).integers(256, size=(2, 40, 60, 3), dtype=np.uint8)
    fresh = policy.values(pictures)
    policy(pictures, [[0, 1], [0, 1]])
    policy.reset([False, True])
    assert (policy.values(pictures) == fresh).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("rows", [[0, 1], [True], [[True, False]], 1])
def test_rows_to_reset_are_one_bool_for_each(policy, rows):
    policy([[1], [-1]])
    with pytest.raises(reverie.InputError, match="True or False for each"):
        policy.reset(rows)


def test_a_policy_that_was_trained_with_masks_never_acts_without_one(tmp_path):
    policy = reverie.load(untrained(tmp_path, "dqn", "Taxi-v4", {}))
    for observation, mask in [(3, None), (3, None), ([3, 3], None), ([3, 3], [np.ones(6), None])]:
        with pytest.raises(reverie.InputError, match="action_mask"):
            policy(observation, mask)
    best, worst = policy.values(3).argmax(), policy.values(3).argmin()
    assert policy(3, "all") == best
    assert policy([3, 3], ["all", np.eye(6)[worst]]).tolist() == [best, worst]


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([0, 0], r"shape \(2,\)"),
        ([np.nan], "NaN"),
        (([0], {}), "observation alone"),
        (["a"], "not numeric"),
        (np.zeros((0, 1)), "empty batch"),
    ],
)
def test_a_wrong_observation_is_explained(policy, observation, message):
    with pytest.raises(reverie.InputError, match=f"The policy was given .*{message}"):
        policy(observation)


def test_the_first_seed_is_the_default(run, policy):
    values = policy.values([1]).tolist()
    assert reverie.load(run, seed=3).values([1]).tolist() == values != reverie.load(run, seed=4).values([1]).tolist()


def test_which_chooses_between_two_files(run, policy, tmp_path):
    folder = shutil.copytree(run, tmp_path / "copy")
    shutil.copy(folder / "policies/seed-4-last.safetensors", folder / "policies/seed-3-best.safetensors")
    expected = reverie.load(folder / "policies/seed-4-last.safetensors").values([1]).tolist()
    assert reverie.load(folder, which="best").values([1]).tolist() == expected != policy.values([1]).tolist()
    assert read_policy(folder, which="last").step == 2000


@pytest.mark.parametrize(("arguments", "message"), [({"seed": 0}, "from 3 to 4"), ({"which": "worst"}, "'best'")])
def test_a_wrong_choice_is_explained(run, arguments, message):
    with pytest.raises(reverie.InputError, match=message):
        reverie.load(run, **arguments)


def test_a_fresh_process_needs_no_environment(run, policy, tmp_path):
    code = "import reverie, sys; print(reverie.load(sys.argv[1]).values([1]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code, run.folder], cwd=tmp_path)
    assert json.loads(printed) == policy.values([1]).tolist()


def test_scoring_needs_the_environment_wherever_it_now_is(run):
    with pytest.raises(reverie.InputError, match=r"no file .*recall\.py"):
        reverie.evaluate(run, episodes=3)
    with pytest.raises(reverie.InputError, match="spaces differ"):
        reverie.evaluate(run, episodes=3, env="CartPole-v1")
    scores = reverie.evaluate(run, episodes=3, env=f"{run.folder.parent}/moved.py:Recall").returns
    assert {seed: returns.tolist() for seed, returns in scores.items()} == {3: [100] * 3, 4: [100] * 3}
