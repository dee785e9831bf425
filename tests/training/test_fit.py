import json

import gymnasium
import jax
import jax.numpy as jnp
import logged_shop
import numpy as np
import onnxruntime
import pyarrow
import pytest
from logged_shop import Shop, shop_log

import reverie
from reverie.agents.value.losses import conservative_term
from reverie.cli.main import run as command
from reverie.evaluation import estimates
from reverie.storage.archive import read_archive

SHOP, SEEN = f"{logged_shop.__file__}:Shop", np.float32([[0.125, 3], [0.25, 1], [0.75, 2], [0.875, 3]])
QUICK = {"data.holdout": 0}
BEST = 1 + 0.99 + 0.99**2


@pytest.fixture(scope="module", autouse=True)
def short_estimates():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(estimates, "UPDATES", 4000)
        patch.setattr(estimates, "CLONING_UPDATES", 1000)
        yield


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    shop_log().to_csv(folder / "shop.csv", index=False)
    return reverie.fit("cql", folder / "shop.csv", steps=2000, out=folder / "run")


def test_the_worked_example_of_cql():
    def term(values, mask=None):
        return conservative_term(values[None, None], jnp.array([[False, True, False]]), mask, None).sum()

    value, gradient = jax.value_and_grad(term)(jnp.array([1.0, 2, 3]))
    np.testing.assert_allclose([value, *gradient], [1.40761, 0.09003, -0.75527, 0.66524], atol=1e-5)
    assert term(jnp.array([1.0, 2, 300]), jnp.array([[True, True, False]])) == pytest.approx(np.log(1 + np.exp(-1)))


def test_cql_does_better_than_its_log_and_knows_by_how_much(fitted):
    assert reverie.load(fitted)(SEEN).tolist() == [0, 0, 2, 2]
    estimate = fitted.estimates[0]
    assert estimate.policy.mean == pytest.approx(BEST, rel=0.03) and estimate.uncovered == 0
    assert estimate.cloning.mean == pytest.approx(0.3 * BEST, rel=0.05)
    assert estimate.logged.low < 0.38 * BEST < estimate.logged.high and 0.1 < estimate.agreement < 0.3
    assert reverie.resume(fitted).estimates == fitted.estimates and not fitted.verdicts


def test_the_policy_takes_columns_by_name(fitted):
    policy = reverie.load(fitted)
    assert policy({"left": 2, "Price": 0.75, "note": "unused"}) == 2
    log = shop_log(5)
    assert policy(pyarrow.table(log)).tolist() == policy(log).tolist()
    assert policy(log).tolist() == policy(log.to_dict("records")).tolist() == (2 * (log.price > 0.5)).tolist()
    with pytest.raises(reverie.InputError, match="no 'left'"):
        policy({"price": 1})


def test_the_other_commands_take_a_fit(fitted, tmp_path, capsys):
    assert command(["eval", str(fitted.folder)]) == 2
    assert "give one with --env" in capsys.readouterr().err
    assert command(["eval", str(fitted.folder), "--env", SHOP, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 3
    assert command(["report", str(fitted.folder), "--out", str(tmp_path / "report.html")]) == 0


def test_words_come_back_from_the_policy_and_its_export(tmp_path):
    log = shop_log().assign(action=lambda own: own.action.map({0: "buy", 1: "wait", 2: "sell"}))
    run = reverie.fit("cql", log, steps=1500, out=tmp_path / "run", overrides=QUICK)
    assert reverie.load(run)(SEEN[0]) == "buy" and "data.holdout is 0" in str(run.estimates[0])
    assert command(["export", str(run.folder), "--out", str(tmp_path / "policy.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    [labels] = json.loads(session.get_modelmeta().custom_metadata_map["action_labels"])
    assert [labels[own] for own in session.run(["action"], {"observation": SEEN})[0]] == ["buy", "buy", "sell", "sell"]


@pytest.mark.parametrize(
    ("preset", "scale", "chances", "expected"),
    [
        ("cql", 1e-4, (0.2, 0.6, 0.2), [0, 0, 2, 2]),
        ("cql", -1e4, (0, 1, 0), [1, 1, 1, 1]),  # where every value is low, an untried action would look best
        ("bcq", 1, (0.7, 0.28, 0.02), [0, 0, 1, 1]),
        ("bc", 1, (0.2, 0.6, 0.2), [1, 1, 1, 1]),
        ("rainbow", 1, (0.2, 0.6, 0.2), [0, 0, 2, 2]),
    ],
)
def test_each_preset_keeps_as_near_the_log_as_it_should(preset, scale, chances, expected, tmp_path):
    log = shop_log(600, chances, scale)
    run = reverie.fit(preset, log, env=SHOP, steps=2000, out=tmp_path, overrides=QUICK)
    assert reverie.load(run)(SEEN).tolist() == expected
    assert run.eval_returns[0] > 0 and run.verdicts[0].learned


def test_a_policy_that_leaves_the_log_gets_no_number(tmp_path):
    overrides = {"agent.conservatism": 0}
    estimate = reverie.fit(
        "dqn", shop_log(200, (0, 1, 0), -1), env=SHOP, steps=1000, out=tmp_path, overrides=overrides
    ).estimates[0]
    assert estimate.policy is None and estimate.uncovered > 0.5 and "no estimate. It too often" in str(estimate)


def test_no_gain_is_claimed_where_actions_change_nothing(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"observations": random.normal(size=(5000, 8)), "actions": random.integers(2, size=5000)}
    arrays |= {"rewards": random.random(5000) < 0.3, "terminals": np.ones(5000)}
    estimate = reverie.fit("cql", arrays, out=tmp_path).estimates[0]
    assert (
        estimate.policy.low < 0.3 < estimate.policy.high and estimate.policy.mean < 0.35 and estimate.uncovered < 0.01
    )


def test_open_episodes_of_any_length_are_compared_over_the_same_steps(tmp_path):
    random = np.random.default_rng(0)
    episode = np.repeat(np.arange(300), random.integers(3, 20, 300))
    log = {"episode": episode, "x": random.random(len(episode)), "action": random.integers(2, size=len(episode))}
    log |= {"reward": np.ones(len(episode)), "terminated": 0 * episode}
    estimate = reverie.fit("cql", log, steps=500, out=tmp_path).estimates[0]
    expected = sum(0.99**step for step in range(estimate.horizon))
    assert [own.mean for own in (estimate.policy, estimate.cloning, estimate.logged)] == pytest.approx(
        [expected] * 3, rel=0.03
    )


def test_an_estimate_stops_at_the_time_limit_as_the_logs_returns_do(tmp_path):
    log = shop_log().rename(columns={"terminated": "truncated"}).assign(terminated=0).drop(columns="left")
    assert reverie.fit("cql", log, steps=2000, out=tmp_path).estimates[0].policy.mean == pytest.approx(BEST, rel=0.05)


@pytest.mark.parametrize("preset", ["cql", "bcq"])
def test_a_fit_resumes_exactly_without_its_data(preset, tmp_path):
    settings = {"steps": 600, "seeds": 2, "overrides": QUICK | {"log.every": 200}}
    whole = reverie.fit(preset, shop_log(30), out=tmp_path / "whole", **settings)
    assert (
        reverie.fit(preset, shop_log(30), out=tmp_path / "parts", callbacks=[lambda _: True], **settings).steps == 200
    )
    runs = (whole, reverie.resume(tmp_path / "parts"))
    np.testing.assert_equal(*(read_archive(run.folder / "policies/seed-1-last.safetensors").arrays for run in runs))


@pytest.mark.parametrize("preset", ["cql", "bcq", "bc"])
def test_factors_and_masks(preset, tmp_path):
    """Each of eight switches should follow its own light, unless it is stuck."""
    random = np.random.default_rng(0)
    lights, stuck = random.integers(2, size=(3000, 8)), random.random((3000, 8)) < 0.1
    action = np.where(stuck, 0, lights ^ (random.random((3000, 8)) < 0.3))
    masks = np.stack([np.ones_like(stuck), ~stuck], axis=-1).reshape(3000, 16)
    arrays = {"observations": lights.astype(float), "actions": action, "action_masks": masks}
    arrays |= {"rewards": (action == lights).sum(axis=1), "terminals": np.ones(3000)}
    policy = reverie.load(
        reverie.fit(preset, arrays, steps=1000 if preset == "bc" else 16_000, out=tmp_path, overrides=QUICK)
    )
    assert policy.values(lights[0]).shape == (16,)
    assert (policy(lights[:200], masks[:200]) == (lights * ~stuck)[:200]).mean() > 0.97


class Pick(gymnasium.Env):
    """The highest allowed of six offers."""

    observation_space = gymnasium.spaces.Dict(
        offers=gymnasium.spaces.Box(0, 1, (6, 2)), day=gymnasium.spaces.Discrete(3)
    )
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.show()

    def show(self):
        self.offers, mask = self.np_random.random((6, 2), np.float32), np.arange(6) != self.np_random.integers(6)
        return {"offers": self.offers, "day": self.day}, {"action_mask": mask}

    def step(self, action):
        reward, self.day = float(self.offers[action, 0]), self.day + 1
        seen, info = self.show()
        return seen, reward, False, self.day == 2, info


@pytest.mark.parametrize(("name", "env"), [("log.csv", True), ("log.parquet", True), ("picks-v0", False)])
def test_what_is_recorded_can_be_fitted(name, env, tmp_path, capsys):
    log, pick, out = str(tmp_path / name), f"{__file__}:Pick", str(tmp_path / "run")
    assert command(["record", "random", "--env", pick, "--episodes", "600", "--out", log]) == 0
    assert command(["record", "random", "--env", pick, "--out", log]) == 2
    words = ["--steps", "1000", "--data.holdout", "0", "--agent.gamma", "0", "--out", out, *["--env", pick] * env]
    assert command(["fit", "cql", log, *words]) == 0
    assert "scores each of the 6 candidates" in (printed := capsys.readouterr().out) and "1,200 steps in 600" in printed
    assert "not learned" not in printed
    assert command(["eval", out, "--env", pick, "--json", "--episodes", "100"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] > 1.55  # at best 5/3, and at random 1


def test_a_runs_policy_and_a_noisy_rule_are_recorded(fitted, tmp_path, capsys):
    assert (
        command(["record", str(fitted.folder), "--env", SHOP, "--episodes", "10", "--out", str(tmp_path / "a.csv")])
        == 0
    )
    assert "30 steps in 10 episodes, with a mean return of 3." in capsys.readouterr().out
    words = ["--env", SHOP, "--epsilon", "0.4", "--episodes", "500", "--out", str(tmp_path / "b.csv")]
    assert command(["record", f"{logged_shop.__file__}:cautious", *words]) == 0
    actions = np.loadtxt(tmp_path / "b.csv", delimiter=",", skiprows=1)[:, 3].astype(int)
    np.testing.assert_allclose(np.bincount(actions) / 1500, [0.1, 0.7, 0.1, 0.1], atol=0.03)


@pytest.mark.parametrize("preset", ["auto", "dqn"])
def test_a_live_run_starts_as_good_as_the_fit_and_keeps_its_log(preset, fitted, tmp_path):
    overrides, seen = {"train.init_from": str(fitted.folder), "log.every": 500}, []
    reverie.train(preset, SHOP, steps=2000, out=tmp_path, overrides=overrides, callbacks=[lambda own: own.step == 1500])
    assert np.loadtxt(tmp_path / "episodes.csv", delimiter=",", skiprows=1)[:100, 2].mean() > 2.8
    assert (
        reverie.resume(tmp_path, callbacks=[seen.append]).eval_returns[0] == 3
        and seen[-1].metrics["conservative_loss"] > 0
    )
    arrays = read_archive(max((tmp_path / "checkpoints").glob("step-*"))).arrays
    np.testing.assert_allclose(arrays["seed-0/learner/agent/log/reward"], shop_log().reward)


def test_a_learner_improves_on_a_cloned_rule(tmp_path):
    clone = reverie.fit("bc", shop_log(100, (0, 1, 0)), env=SHOP, steps=500, out=tmp_path / "clone", overrides=QUICK)
    env, overrides, actions = Shop(), {"train.init_from": str(clone.folder), "train.every": 1}, []
    seen, _ = env.reset(seed=0)
    with reverie.Learner(
        "auto", env.observation_space, env.action_space, steps=30_000, out=tmp_path / "live", overrides=overrides
    ) as learner:
        for _ in range(30_000):
            actions.append(learner.act(seen))
            learner.observe(*(step := env.step(actions[-1]))[:4])
            seen = env.reset()[0] if step[2] else step[0]
        assert learner.policy()(SEEN).tolist() == [0, 0, 2, 2]
    assert np.mean(np.equal(actions[:1000], 1)) > 0.95


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", "cql", "absent.csv"], "There is no file"),
        (["fit", "muesli", "LOG"], "Use the preset cql"),
        (["fit", "cql", "LOG", "--agent.n_step", "3"], "Use --agent.n_step 1"),
        (["fit", "cql", "LOG", "--train.every", "2"], "a fit collects none"),
        (["fit", "cql", "LOG", "--data.ignore", "prize"], "Did you mean 'price'"),
        (["train", "cql", "LOG"], "reverie fit"),
        (["train", "bc", "CartPole-v1"], "reverie fit bc"),
        (["record", "random"], "End it in .csv"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(words, message, fitted, tmp_path, capsys):
    words = [str(fitted.folder.parent / "shop.csv") if own == "LOG" else own for own in words]
    assert command([*words, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
