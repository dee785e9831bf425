"""Sweeps and studies of environments and code that only the calling script defines."""

import subprocess
import sys

import pytest
from sweeps import SETTINGS, write_env

import reverie
from reverie.experiments.jobs import checked_config
from reverie.experiments.search_space import SearchSpace, default_space

SCRIPT = """
import gymnasium, reverie

print("started", flush=True)
STAKES = 3.0

class Bandit(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, STAKES * action, True, False, {}

def nothing(outputs, batch):
    return 0 * batch.action

settings = SETTINGS | {"agent.loss_term": nothing}
arguments = dict(seeds=range(5, 6), steps=400, overrides=settings, grid={"agent.gamma": (0.5, 0.9)}, workers=1)
runs = reverie.sweep("dqn", Bandit, **arguments)
assert [run.eval_returns for run in runs] == [{5: 3.0}] * 2 and "gamma=0.5" in str(runs[0].folder)
assert reverie.sweep("dqn", Bandit, **arguments) == runs
assert reverie.evaluate(runs[1], against=lambda _: 0).difference("rule").mean == 3
assert len(reverie.report(runs)["curves-steps"].axes) == 1

space = {"agent.gamma": [0.5, 0.9]}
study = dict(trials=2, steps=400, confirm=1, space=space, overrides=settings, workers=1, out="study")
tuning = reverie.tune("dqn", Bandit, **study)
assert tuning.score == 3 and [run.eval_returns for run in tuning.tuned + tuning.untuned] == [{1001: 3.0}] * 2
assert reverie.train("dqn", Bandit, config=tuning.config).eval_returns == {0: 3.0}

STAKES = 4.0
for again in (lambda: reverie.sweep("dqn", Bandit, **arguments), lambda: reverie.tune("dqn", Bandit, **study)):
    try:
        again()
    except reverie.InputError as error:
        assert "the environment" in str(error) and "`out`" in str(error), error
    else:
        raise AssertionError("an edited environment was taken for the old one")
"""


def test_a_script_without_a_main_guard_sweeps_and_tunes_its_own_objects(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT.replace("SETTINGS", repr(SETTINGS)))
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: reverie.sweep(["dqn"], out=out), "needs environments"),
        (lambda out: reverie.sweep("dqn", [lambda: 1, lambda: 2], out=out), "same name"),
        (lambda out: reverie.sweep("dqn", "CartPole-v1", overrides={"agent.gama": 1}, out=out), "overrides.*gamma"),
        (lambda out: reverie.sweep("s.toml", seeds=3, out=out), "`seeds` belongs in the sweep file"),
        (lambda out: reverie.tune("dqn", "CartPole-v1", trials=0, out=out), "trials = 0"),
        (lambda out: reverie.tune("dqn", "CartPole-v1", steps=10, out=out), "Raise `steps`"),
    ],
)
def test_bad_arguments_are_named_as_python_has_them(tmp_path, call, message):
    with pytest.raises(reverie.InputError, match=message):
        call(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("error::reverie.ReverieWarning")
@pytest.mark.parametrize("preset", ["auto", "pqn", "r2d2"])
def test_the_default_space_holds_only_settings_that_the_preset_uses(tmp_path, preset):
    env = write_env(tmp_path)
    base = checked_config(preset, env, []).config
    space = SearchSpace("default", default_space(base), base)
    last = {key: str(own[-1]) if isinstance(own, list) else own["times"][1] for key, own in space.table.items()}
    assert checked_config(preset, env, [space.layer(last)]).config != base
