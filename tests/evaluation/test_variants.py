import json
import signal

import gymnasium
import numpy as np
import pytest
from run_folders import TINY, as_flags, interrupt, rows, summary, train_tiny

import reverie
from reverie.cli.main import run as run_command
from reverie.errors import Interrupted
from reverie.evaluation.evaluators import Episodes
from reverie.evaluation.native import NativeEvaluator

PAYS = """
import gymnasium

class Pays(gymnasium.Env):
    def __init__(self, reward=1, bonus=0, size=2):
        self.observation_space, self.action_space = gymnasium.spaces.Discrete(size), gymnasium.spaces.Discrete(2)
        self.reward = reward + bonus

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, True, False, {}
"""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "pays.py").write_text(PAYS)
    return f"{tmp_path}/pays.py:Pays"


def test_each_variant_is_evaluated_with_its_own_arguments_through_a_resume(env, tmp_path, capsys):
    variants = {"eval.variants.rich": {"reward": 5}, "eval.variants.same": {}, "eval.variants.gone": False}
    settings, out, log = (
        variants | {"env.kwargs": {"bonus": 10}, "eval.episodes": 2, "eval.period": 200},
        tmp_path / "run",
        [],
    )
    interrupt(lambda callbacks: train_tiny(out, settings, env=env, callbacks=callbacks), 300)
    reverie.resume(out, callbacks=[log.append])
    found = [(row["step"], row["variant"], row["mean_return"]) for row in rows(out, "variants.csv")]
    assert found == [(step, *pair) for step in ("200", "400") for pair in (("rich", "15.0"), ("same", "11.0"))]
    assert summary(out)["seeds"][0]["variants"] == {"rich": 15, "same": 11}
    assert log[0].metrics["eval_return/rich"] == 15
    assert run_command(["eval", str(out), "--variant", "rich", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 15
    assert run_command(["eval", str(out), "--variant", "rick"]) == 2
    assert "Did you mean 'rich'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "message"),
    [("big={size=3}", "other spaces"), ("odd={colour=1}", "colour"), ("flat=3", "not a table"), ("a,b={}", "letters")],
)
def test_a_bad_variant_is_refused_before_a_folder_is_made(env, tmp_path, capsys, given, message):
    flags = [*as_flags(TINY | {"eval.episodes": 1}), "--eval.variants", given, "--out", str(tmp_path / "run")]
    assert run_command(["train", "dqn", env, *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_any_agent_gets_the_variants_of_dist_shift_that_are_not_dropped(tmp_path):
    settings = {"env.kwargs": {"size": 3, "actions": "v2", "difficulty": 0.4}, "eval.episodes": 3}
    dropped = {f"eval.variants.ood-{level}": False for level in (25, 35, 45)}
    run = train_tiny(tmp_path, settings | dropped, env="DistShift-v0", steps=40)
    assert [row["variant"] for row in rows(run, "variants.csv")] == ["ood-55"]
    assert "ood-55]\ntransposed = true\ndifficulty = 0.55" in (tmp_path / "config.toml").read_text()
    assert gymnasium.spec("DistShift-v0").entry_point.startswith("reverie.")


def test_a_signal_is_heeded_between_compiled_variants(tmp_path, monkeypatch):
    seeds, variants = [], {"eval.variants.one": {}, "eval.variants.two": {}}

    def signalling(evaluator, actor, seed):
        seeds.append(seed)
        signal.raise_signal(signal.SIGTERM)
        return Episodes(np.zeros(2))

    monkeypatch.setattr(NativeEvaluator, "__call__", signalling)
    with pytest.raises(Interrupted):
        train_tiny(tmp_path / "run", variants | {"eval.episodes": 2}, env="CartPole-v1")
    assert (len(seeds), summary(tmp_path / "run")["status"]) == (1, "interrupted")
