"""Each example runs by the command in its docstring, with fewer steps and a smaller network."""

import ast
import contextlib
import http.client
import importlib
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from envs.brief_runs import SETTINGS, episodes, train_briefly

import reverie
from reverie.cli.main import run as run_command
from reverie.settings.policy_file import read_policy

ROOT = Path(__file__).parents[1]
TABULAR = {"agent.kind": f"{ROOT}/examples/agent.py:Tabular"}
WALK = '''
import jax.numpy as jnp, gymnasium, reverie

class Walk(reverie.NativeEnv):
    """Action 1 moves on and action 0 stays. Leaving cell 2 pays 1, and ends the episode."""

    observation_space, action_space, max_steps = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2), 6

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        return state + action, state + action == 3, state + action == 3

    def observe(self, state):
        return state
'''


def command_of(example):
    return shlex.split(ast.get_docstring(ast.parse((ROOT / "examples" / example).read_text())).splitlines()[-1])


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(example, steps):
        program, *tokens = command_of(example)
        tokens[tokens.index("--steps") + 1] = str(steps)
        settings = SETTINGS | {"eval.episodes": 4, "agent.target_rate": "none"}
        file = tmp_path / "brief.toml"
        file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        assert program == "reverie"
        assert run_command([*tokens, "--config", str(file), "--out", str(tmp_path / "run")]) == 0
        assert re.search(rf"^step {steps:,}/.* loss ", capsys.readouterr().out, re.MULTILINE), "no update was made"
        return tmp_path / "run"

    return run


def eval_returns(folder):
    return [seed["eval_return"] for seed in json.loads((folder / "summary.json").read_text())["seeds"]]


def test_registered_env(run_example):
    assert eval_returns(run_example("registered_env.py", 2000)) == [-5]


def test_stock_log(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "stock_log.py"))["write_log"](tmp_path / "stock.csv")
    run = reverie.fit("cql", tmp_path / "stock.csv", steps=5000, out=tmp_path / "run", overrides={"data.holdout": 0})
    assert reverie.load(run)({"stock": 1, "forecast": 7, "days left": 9}) == "large"


def test_factory_env(run_example):
    rows = episodes(run_example("factory_env.py", 400))
    assert max(row["length"] for row in rows) == 4 * 4  # from size=4
    assert {(row["return"], row["is_success"]) for row in rows} == {(0, 0), (1, 1)}


def test_endless_env(run_example):
    assert [row["length"] for row in episodes(run_example("endless_env.py", 200))] == [50] * 4


def test_slow_env(run_example):
    folder = run_example("slow_env.py", 200)
    assert read_policy(folder).config.env.subprocess
    assert {row["step"] % 4 for row in episodes(folder)} == {0}


def test_action_masks(run_example):
    assert eval_returns(run_example("action_masks.py", 2000)) == [11]


def test_native_env(run_example):
    folder = run_example("native_env.py", 8000)
    assert read_policy(folder).config.env.native
    assert len(eval_returns(folder)) == 4
    assert np.mean(eval_returns(folder)) > 0.5  # chance is -0.6


def test_torso(run_example):
    def entry_weights(run):
        (weights,) = (array for name, array in read_policy(run).arrays.items() if name.endswith("entry/weight"))
        return np.array(weights)

    folder = run_example("torso.py", 200)
    first = entry_weights(folder)
    assert first.shape == (64, 4)
    assert (entry_weights(reverie.resume(folder, steps=220).folder) != first).mean() > 0.9, "the torso is not trained"
    policy = reverie.load(folder)
    assert policy.values(np.zeros(4)).tolist() != policy.values(np.ones(4)).tolist()


def test_loss_term(run_example):
    folder = run_example("loss_term.py", 200)
    # Two actions of nearly equal value give the logarithm of 2, which the example weighs by 0.1.
    assert reverie.resume(folder, steps=220, callbacks=[(seen := []).append]).steps == 220
    assert seen[-1].metrics["loss_term"] == pytest.approx(0.1 * np.log(2), rel=0.2)


def test_agent(run_example):
    [table] = read_policy(run_example("agent.py", 3000)).arrays.values()
    assert table.shape == (16, 4)
    # Cell 14 is the only one beside the goal. No step starts in a hole or at the goal.
    assert table.max(axis=1).argmax() == 14 and not table[[5, 7, 11, 12, 15]].any()


@pytest.mark.parametrize("native", [True, False], ids=["compiled", "hosted"])
def test_the_agent_finds_the_true_values_and_resumes_exactly(tmp_path, native):
    (tmp_path / "walk.py").write_text(WALK)
    env, settings = f"{tmp_path}/walk.py:Walk", TABULAR | {"env.native": native}
    straight = train_briefly(env, tmp_path / "straight", settings, steps=1000)
    resumed = reverie.resume(train_briefly(env, tmp_path / "halves", settings, steps=200), steps=1000)
    values = reverie.load(straight).values([0, 1, 2])
    np.testing.assert_allclose(values, [[0.9**3, 0.9**2], [0.9**2, 0.9], [0.9, 1]], atol=1e-3)
    np.testing.assert_array_equal(reverie.load(resumed).values([0, 1, 2]), values)
    assert episodes(resumed) == episodes(straight)


def test_one_package_and_one_preset_make_the_agent_a_built_in_one(tmp_path):
    library = Path(shutil.copytree(Path(reverie.__file__).parent, tmp_path / "library" / "reverie"))
    (library / "agents" / "tabular").mkdir()
    shutil.copy(ROOT / "examples" / "agent.py", library / "agents" / "tabular" / "__init__.py")
    shutil.copy(ROOT / "examples" / "tabular.toml", library / "presets")
    commands = [
        "presets",
        "train tabular FrozenLake-v1 --steps 1200 --eval.episodes 2 --out run",
        "resume run --steps 1400",
        "eval run",
        "export run --out policy.onnx",
    ]
    script = f"from reverie.cli.main import run\nfor command in {commands}: assert run(command.split()) == 0, command"
    variables = os.environ | {"PYTHONPATH": str(library.parent)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Q-learning in a table" in done.stdout
    assert re.search(r"^step 1,200/.* loss ", done.stdout, re.MULTILINE), "no update was made"
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["steps"] == 1400
    assert (tmp_path / "policy.onnx").stat().st_size


def test_the_agent_refuses_numbers(tmp_path):
    with pytest.raises(reverie.InputError, match="needs discrete observations"):
        train_briefly("CartPole-v1", tmp_path, TABULAR)


def test_callbacks(tmp_path, monkeypatch, capsys):
    _, script, _ = command_of("callbacks.py")
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path)])
    run = runpy.run_path(str(ROOT / script), run_name="__main__")["run"]
    assert run.steps < 100_000
    assert np.mean([row["return"] for row in episodes(run)[-20:]]) >= 100
    assert f"step {run.steps:,}/100,000" in capsys.readouterr().out


def test_tracking(tmp_path, monkeypatch):
    _, script, tracker, _ = command_of("tracking.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr(sys, "argv", [script, tracker, str(tmp_path / "run")])
    runpy.run_path(str(ROOT / script), run_name="__main__")
    client = importlib.import_module("mlflow").MlflowClient()
    [tracked] = client.search_runs(["0"])
    assert [point.step for point in client.get_metric_history(tracked.info.run_id, "loss")] == [
        *range(2000, 20_001, 2000)
    ]
    assert [tracked.data.metrics["eval_return"]] == eval_returns(tmp_path / "run")


def test_the_service_learns_as_it_answers_and_goes_on_after_a_restart(tmp_path):
    service, random = runpy.run_path(str(ROOT / "examples/service.py")), np.random.default_rng(0)

    def post(path, **request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
            connection.request("POST", path, json.dumps(request))
            answer = connection.getresponse()
            return answer.status, json.load(answer)

    def visit(desk):
        visitor = random.random(2)
        reward = float(post("/act", desk=desk, visitor=visitor.tolist())[1]["offer"] == visitor.argmax())
        return reward, post("/reward", desk=desk, reward=reward)[1]["steps"]

    for visits, total in ((700, 700), (100, 800)):
        with service["open_learner"](tmp_path / "run") as learner, service["make_server"](learner, 0) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            status, answer = post("/reward", desk=3, reward=1)
            rewards, steps = zip(*(visit(index % 5) for index in range(visits)), strict=True)
            server.shutdown()
        assert status == 400 and "stream 3" in answer["error"] and steps[-1] == total
    assert np.mean(rewards) > 0.8  # a third at random
