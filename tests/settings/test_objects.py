"""Loss terms, optimisers, torsos and agents that are given as Python objects or as files."""

import functools
import importlib
import shutil
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from run_folders import assert_same_run, train_tiny

import reverie
from reverie import plugins
from reverie.cli.main import run as run_command
from reverie.cluster.code import code_to_send
from reverie.config.layers import Layer, replace, stack
from reverie.settings.config import RunConfig
from reverie.settings.objects import with_references
from reverie.settings.policy_code import with_trusted_code
from reverie.settings.policy_file import read_policy
from reverie.settings.provenance import code_digests
from reverie.settings.relocation import relocated

pytestmark = pytest.mark.filterwarnings("ignore:.*(cannot be imported again|has its own learning rate)")

SCRIPT = """
import equinox as eqx, jax, optax, reverie

class Torso(eqx.Module):
    layer: eqx.nn.Linear

    def __init__(self, spaces, depth, key):
        self.layer = eqx.nn.Linear(spaces.vector_size, 4, key=key)

    def __call__(self, observation):
        return jax.nn.relu(self.layer(observation.vector.ravel()))

def pulling_to(value):
    return lambda prediction, batch: 100 * reverie.maths.huber(prediction.values * batch.unit - value, 1).sum(axis=1)

def make(learning_rate):
    return optax.sgd(learning_rate)

code = {"agent.loss_term": pulling_to(-3), "optimiser.kind": optax.adamw(0.05)}
"""


@pytest.fixture
def new_process(monkeypatch):
    """Forgets the objects given so far, and runs a text as the script."""

    def start(text):
        script = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", script)
        monkeypatch.setattr(plugins, "_held", {})
        monkeypatch.setattr("reverie.settings.policy_code._trained", [])
        exec(text, vars(script))
        return script

    return start


def reference_of(value, key="optimiser.kind"):
    return with_references([Layer("test", {key: value})])[0].entries[key]


def test_a_run_of_objects_trains_loads_and_resumes_here_and_in_another_process(tmp_path, new_process):
    script, observation = new_process(SCRIPT), np.float32([0, 1])
    settings = script.code | {"net.torso": script.Torso, "agent.epsilon": 0.5, "optimiser.learning_rate": 0}
    with pytest.warns(reverie.ReverieWarning, match="net.torso is an object that cannot be imported again"):
        straight = train_tiny(tmp_path / "straight", settings)
    values = reverie.load(straight).values(observation)
    np.testing.assert_allclose(values, -3, atol=0.5)  # every reward is positive
    halves = train_tiny(tmp_path / "halves", settings, steps=200)

    new_process(SCRIPT.replace("relu", "tanh"))
    with pytest.raises(reverie.InputError, match="Define the same again"):
        reverie.load(straight, trust_code=True)

    script = new_process(SCRIPT)
    with pytest.raises(reverie.InputError, match="trust_code=True"):
        reverie.load(straight)
    np.testing.assert_array_equal(reverie.load(straight, trust_code=True).values(observation), values)
    with pytest.raises(reverie.InputError, match=r'code=\{"agent.loss_term"'):
        reverie.resume(halves, steps=400)
    with pytest.raises(reverie.InputError, match="does not fit this run"):
        reverie.resume(halves, steps=400, code={"agent.gamma": 0.5})
    reverie.resume(halves, steps=400, code=script.code)
    assert_same_run(halves, straight)
    assert reverie.resume(halves).steps == 400


def test_an_object_has_the_same_reference_in_another_process(new_process):
    given = "[*code.values(), Torso]"
    listing = "from reverie.settings.objects import _object_reference as of\nprint(*map(of, " + given + "))"
    there = subprocess.run([sys.executable, "-c", SCRIPT + listing], capture_output=True, text=True, check=True)
    assert there.stdout.strip() == " ".join(map(reference_of, eval(given, vars(new_process(SCRIPT)))))


def test_objects_that_differ_in_a_number_have_different_references(new_process):
    script = new_process(SCRIPT)
    given = [optax.adamw(1e-3), optax.adamw(1e-4), script.pulling_to(1), script.pulling_to(2)]
    given += [functools.partial(optax.adamw, weight_decay=decay) for decay in (0.1, 0.2)]
    given += [jax.jit(script.pulling_to(value)) for value in (1, 2)]
    assert [plugins.find(reference) for reference in list(map(reference_of, given))] == given


def test_what_can_be_imported_is_named_and_the_object_itself_is_used(tmp_path, monkeypatch):
    assert stack(RunConfig, with_references([Layer("", {"optimiser": {"kind": optax.adamw}})])).optimiser.kind == (
        "optax:adamw"
    )
    (tmp_path / "own_rules.py").write_text(SCRIPT)
    monkeypatch.syspath_prepend(tmp_path)
    make = importlib.import_module("own_rules").make
    del sys.modules["own_rules"]
    monkeypatch.setitem(sys.modules, "own_rules", module := types.ModuleType("own_rules"))
    module.make, module.__file__ = make, str(tmp_path / "own_rules.py")
    reference = reference_of(make)
    assert reference == f"{tmp_path}/own_rules.py:make" and plugins.find(reference) is make
    assert plugins.find(reference_of(reference)) is not make


def test_a_policy_neither_needs_nor_names_the_files_that_only_training_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "secret_place.py").write_text(SCRIPT + "term = pulling_to(0)")
    run = train_tiny(tmp_path / "run", {"agent.loss_term": f"{file}:term", "optimiser.kind": f"{file}:make"}, steps=40)
    file.write_text("raise SystemExit")
    policy = shutil.copy(run.folder / "policies" / "seed-0-last.safetensors", tmp_path)
    assert b"secret_place" not in Path(policy).read_bytes()
    assert read_policy(run).config.optimiser.kind == f"{file}:make"
    assert reverie.load(policy)(np.zeros(2)) == reverie.load(run)(np.zeros(2))
    assert run_command(["eval", str(run.folder), "--episodes", "1"]) == 0


@pytest.mark.parametrize("key", ["agent.loss_term", "optimiser.kind"])
def test_their_files_are_digested_sent_and_followed_but_never_imported_for_a_policy(key, tmp_path):
    (tmp_path / "a").mkdir()
    (file := tmp_path / "a" / "own.py").write_text("first = 1")
    config = replace(RunConfig(), {key: f"{file}:make"})
    assert with_trusted_code(config, tmp_path, False, None) == RunConfig()
    assert list(code_to_send(config).files.values()) == [b"first = 1"]
    before = code_digests(config)[key]
    file.write_text("second = 2")
    assert code_digests(config)[key] != before
    (tmp_path / "a").rename(tmp_path / "b")
    moved = relocated(config, tmp_path / "b" / "run", tmp_path / "a" / "run", None)
    assert moved == replace(config, {key: f"{tmp_path}/b/own.py:make"})


@pytest.mark.parametrize(("key", "value"), [("agent.loss_term", "jax:grad"), ("optimiser.kind", optax.sgd)])
def test_an_agent_that_would_ignore_them_is_refused(key, value, tmp_path, new_process):
    agent = new_process((Path(__file__).parents[2] / "examples" / "agent.py").read_text()).Tabular
    with pytest.raises(reverie.InputError, match=f"{key} .* Tabular"):
        train_tiny(tmp_path, {"agent.kind": agent, key: value}, env="FrozenLake-v1")
