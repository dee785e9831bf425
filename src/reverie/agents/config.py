"""The settings of the agents and their optimiser."""

from dataclasses import dataclass
from typing import Any, Literal

from reverie.config.fields import Need, Schedule, Share, setting, when
from reverie.config.needs import ACTION_VALUES, NO_TRACES, TRACES

Rule = Literal["sample", "vote", "mean", "ucb", "mcb", "ids"]

_ATOMS = Need(
    "agent.distribution c51, two-hot or hl-gauss",
    lambda config: config.agent.distribution in ("c51", "two-hot", "hl-gauss") or config.agent.kind == "muesli",
)
_HUBER_LOSS = Need(
    "agent.distribution qr or iqn, or scalar with agent.loss huber",
    lambda config: (
        config.agent.distribution in ("qr", "iqn")
        or (config.agent.distribution, config.agent.loss) == ("scalar", "huber")
    ),
)
_IQN = (ACTION_VALUES, when("agent.distribution", "iqn"))
_IQN_AVERAGES = (
    *_IQN,
    Need(
        "agent.unbiased_mean false or agent.cvar",
        lambda config: not config.agent.unbiased_mean or config.agent.cvar < 1,
    ),
)
_MUNCHAUSEN = (ACTION_VALUES, when("agent.munchausen"))
_LEARNED_MODEL = Need("a learned dyna.model", lambda config: config.dyna.model != "exact")
_SET_MODEL = Need(
    "both net.torso set and dyna.model set",
    lambda config: config.net.torso == "set" and config.dyna.model in ("auto", "set"),
)
_BOTTLENECK = Need("a dyna.bottleneck", lambda config: config.dyna.bottleneck is not None)
_LSTM = when("muesli.model", "lstm")


@dataclass(frozen=True)
class AgentConfig:
    kind: str = setting(
        "value", "`value`, `dyna`, `planner` or `muesli`; or your own agent, as `file.py:Class` or `module:Class`."
    )
    gamma: float = setting(0.99, "The discount γ.", low=0, high=1)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", low=1, high=100)
    trace_decay: Schedule | None = setting(
        None, "λ: learn from λ-returns, which are computed once a `train.burst`, with no target network.", low=0, high=1
    )
    trace: Literal["watkins", "peng"] = setting(
        "watkins",
        "`watkins` cuts a λ-return at an action that is not greedy. `peng` does not, and so counts its cost.",
        [TRACES],
    )
    distribution: Literal["scalar", "two-hot", "hl-gauss", "c51", "qr", "iqn"] = setting(
        "scalar", "What is learned of the return."
    )
    loss: Literal["squared", "huber"] = setting(
        "squared", "The loss of `scalar`.", [ACTION_VALUES, when("agent.distribution", "scalar")]
    )
    kappa: float = setting(
        1.0,
        "κ, where the Huber loss turns linear. 0 is plain quantile regression.",
        [ACTION_VALUES, _HUBER_LOSS],
        low=0,
    )
    atoms: int = setting(
        51, "Atoms of `c51`, `two-hot` and `hl-gauss`, and of Muesli's values and rewards.", [_ATOMS], low=2
    )
    squash: bool = setting(
        False, "Learn a square-root transform of the value, with `scalar` or `two-hot`.", [ACTION_VALUES]
    )
    support: tuple[float, ...] = setting(
        (),
        "The lowest and highest of those atoms, in the environment's units. Empty follows the data.",
        [ACTION_VALUES, _ATOMS],
    )
    kl_priority: bool = setting(
        False,
        "Prioritize `c51` by the KL divergence, not the cross-entropy.",
        [ACTION_VALUES, when("agent.distribution", "c51")],
    )
    unbiased_mean: bool = setting(
        True,
        "`qr` and `iqn` learn the mean beside the quantiles, and Muesli averages returns, not their square roots. "
        "False is as published, and misjudges rare outcomes.",
    )
    quantiles: int = setting(
        16,
        "N: quantiles of `qr`, and fractions of `iqn` in the loss.",
        [ACTION_VALUES, when("agent.distribution", "qr", "iqn")],
        low=1,
    )
    target_quantiles: int = setting(8, "N′: fractions of `iqn` in the target.", _IQN, low=1)
    policy_quantiles: int = setting(
        8,
        "K: fractions that `iqn` averages to choose an action in training.",
        _IQN_AVERAGES,
        low=1,
    )
    eval_quantiles: int = setting(
        32,
        "Fixed fractions that `iqn` averages outside training. Too few miss rare outcomes.",
        _IQN_AVERAGES,
        low=1,
    )
    cosines: int = setting(64, "The size of `iqn`'s embedding of a fraction.", _IQN, low=1)
    cvar: float = setting(
        1.0, "η: choose actions by the mean of this worst share of returns, with `qr` or `iqn`.", above=0, high=1
    )
    double: bool = setting(False, "The online network chooses the next action.", [NO_TRACES])
    munchausen: bool = setting(False, "Add the scaled log-policy to the reward, and use a soft target.")
    munchausen_temperature: float = setting(0.03, "T, in units of the scaled reward.", _MUNCHAUSEN, above=0)
    munchausen_scale: float = setting(0.9, "α, the weight of the log-policy.", _MUNCHAUSEN, low=0, high=1)
    munchausen_floor: float = setting(-1.0, "l₀, where the log-policy is clipped.", _MUNCHAUSEN, high=0)
    conservatism: float = setting(
        0.0, "α of CQL: the weight of a term that lowers the values of the actions not taken.", [ACTION_VALUES], low=0
    )
    cloning: bool = setting(False, "Learn from that term alone, and so imitate the log.", [ACTION_VALUES])
    behaviour_threshold: float = setting(
        0.0,
        "τ of BCQ: allow only actions that the data's policy takes at least this often, beside its likeliest.",
        [ACTION_VALUES],
        low=0,
        high=1,
    )
    backward: bool = setting(False, "Replay whole episodes from end to start, each target feeding the one before.")
    diffusion: float = setting(
        0.5,
        "β: the share of the later target in a backward update's next value.",
        [ACTION_VALUES, when("agent.backward")],
        low=0,
        high=1,
    )
    backward_rest: Literal["continue", "discard"] = setting(
        "continue",
        "What becomes of an episode whose end only filled up the batch of another.",
        [ACTION_VALUES, when("agent.backward")],
    )
    target_period: int = setting(
        400,
        "Steps between copies to the target network.",
        [ACTION_VALUES, NO_TRACES, when("agent.target_rate", None)],
        low=1,
        high=2_000_000_000,
    )
    target_rate: float | None = setting(
        None, "ρ: instead of copying, move the target this far after each update.", [NO_TRACES], above=0, high=1
    )
    epsilon: Schedule = setting(
        Schedule(((0, 1.0), (Share(0.2), 0.05))),
        "The chance of a random action in training.",
        [ACTION_VALUES],
        low=0,
        high=1,
    )
    epsilon_hold: int = setting(
        1,
        "A random action is held for up to this many steps, and for k or more with chance 1/k.",
        [ACTION_VALUES],
        low=1,
        high=10_000,
    )
    random_warmup: bool = setting(
        True, "Act at random in warm-up, and count `epsilon`'s steps from its end.", [ACTION_VALUES]
    )
    eval_epsilon: float = setting(0.0, "The chance of a random action in evaluation.", low=0, high=1)
    eval_noise: bool = setting(
        False, "Keep the noise of noisy layers in evaluation.", [ACTION_VALUES, when("net.noisy")]
    )
    rewards: Literal["scale", "magnify", "normalise", "clip", "sign", "raw"] = setting(
        "scale",
        "What is learned from. `scale` divides by the mean size of non-zero rewards; `magnify` does too, but by less "
        "if returns would stay under 50; `normalise` divides by "
        "the deviation of the discounted sum and clips to ±10; `clip` clips to ±1.",
    )
    normalise_observations: bool = setting(True, "Standardise numbers by running moments, and clip to ±10.")
    loss_term: str = setting(
        "", "A function whose result is added to each example's loss, as `file.py:name`.", [ACTION_VALUES]
    )
    kwargs: dict[str, Any] = setting({}, "Keyword arguments for your own agent.")


@dataclass(frozen=True)
class EnsembleConfig:
    heads: int = setting(1, "K: how many estimates of each value are learned.", [ACTION_VALUES], low=1, high=1024)
    shared_torso: bool = setting(True, "The heads share one torso, rather than having one each.", [ACTION_VALUES])
    prior_scale: float = setting(
        0.0, "c: the weight of a fixed random network, added to each head. 0 is none.", [ACTION_VALUES], low=0
    )
    mask_probability: float = setting(
        1.0, "The chance that a head learns from a transition.", [ACTION_VALUES], above=0, high=1
    )
    gradient: Literal["mean", "mean-over-k", "torso"] = setting(
        "torso",
        "`mean` averages the heads' losses, and `mean-over-k` divides by K again. `torso` sums them, and divides "
        "only a shared torso's gradient by K.",
        [ACTION_VALUES],
    )
    rule: Rule = setting("sample", "How the heads choose an action in training.", [ACTION_VALUES])
    eval_rule: Rule = setting(
        "vote", "The same in evaluation. A loaded policy votes in place of `sample`.", [ACTION_VALUES]
    )
    ucb_weight: float = setting(0.1, "λ of the `ucb` rule.", [ACTION_VALUES], low=0)
    mcb_weight: float = setting(0.2, "λ of the `mcb` rule.", [ACTION_VALUES], low=0)
    ids_weight: float = setting(0.1, "λ of the `ids` rule.", [ACTION_VALUES], low=0)
    ids_noise: float = setting(1.0, "ρ of the `ids` rule, in units of the scaled reward.", [ACTION_VALUES], above=0)
    bonus: Literal["none", "ucb", "mcb"] = setting(
        "none", "The measure of disagreement that targets gain.", [ACTION_VALUES]
    )
    immediate_weight: float = setting(1e-3, "α₁: the weight of the bonus for the action taken.", [ACTION_VALUES], low=0)
    next_weight: float = setting(
        1e-3, "α₂: the weight of the bonus for the next greedy action.", [ACTION_VALUES], low=0
    )
    normalise_immediate: bool = setting(False, "Divide the immediate bonus by its running deviation.", [ACTION_VALUES])
    normalise_next: bool = setting(True, "Divide the next action's bonus by its running deviation.", [ACTION_VALUES])


@dataclass(frozen=True)
class DynaConfig:
    model: Literal["auto", "exact", "dense", "convolution", "set"] = setting(
        "auto",
        "`exact` is the environment itself. `auto` is `set` with that torso, `convolution` for any other grid, "
        "and else `dense`.",
    )
    capacity: int = setting(1024, "Imagined transitions kept.", low=1, high=100_000_000)
    categories: Literal["classes", "numbers"] = setting(
        "classes", "Predict a category by its probability, or as a number that is then rounded.", [_LEARNED_MODEL]
    )
    residual: bool = setting(
        True, "The model starts from the present state, and predicts the change.", [_LEARNED_MODEL]
    )
    terminal_frames: bool = setting(
        False,
        "The model also learns the observation that an episode terminates in, which must then be a true one. "
        "The replay holds each frame twice.",
        [_LEARNED_MODEL],
    )
    sample: bool = setting(
        True, "Draw imagined categories and endings, rather than taking the likeliest.", [_LEARNED_MODEL]
    )
    layers: int = setting(1, "Transformer layers that advance the objects of `set`.", [_SET_MODEL], low=1, high=32)
    depth: int = setting(
        2, "Dense layers in each of those; hidden layers of the other models.", [_LEARNED_MODEL], low=1, high=16
    )
    width: int = setting(64, "Their width.", [_LEARNED_MODEL], low=1, high=2**16)
    projection_depth: int = setting(
        1, "Dense layers that make `set`'s queries, keys and values.", [_SET_MODEL], low=1, high=16
    )
    projection_width: int = setting(64, "The width between those.", [_SET_MODEL], low=1, high=2**16)
    bottleneck: int | None = setting(
        8, "k: `set` advances only this many slots. `none` advances all objects.", [_SET_MODEL], low=1
    )
    attention: Literal["semihard", "soft"] = setting(
        "semihard", "A slot of `set` reads its top k objects, or all of them.", [_SET_MODEL, _BOTTLENECK]
    )
    outcome_from: Literal["slots", "features"] = setting(
        "slots",
        "What `set` reads the reward and the ending from. `features` is each object's, now and as predicted, with no "
        "position: for tasks in which only the kinds of object matter.",
        [_SET_MODEL],
    )
    reward_atoms: int = setting(21, "Atoms of the predicted reward.", [_LEARNED_MODEL], low=2, high=10_000)
    reward_support: tuple[float, ...] = setting((), "The lowest and highest of those. Empty follows the data.")
    reward_squash: bool = setting(False, "Space them by a square-root transform.", [_LEARNED_MODEL])
    value_every: int = setting(1, "One update in this many trains the values. 0 never does.", low=0, high=1000)
    model_every: int = setting(1, "One update in this many trains the model.", [_LEARNED_MODEL], low=1, high=1000)
    rate_scale: float = setting(
        1.0, "The model's learning rate, as a multiple of the optimiser's.", [_LEARNED_MODEL], above=0
    )
    epsilon: float | None = setting(
        None, "The epsilon of the model's optimiser. `none` is `optimiser.epsilon`.", [_LEARNED_MODEL], above=0
    )
    max_value: float | None = setting(
        1.0, "Clip each element of the model's gradient to plus or minus this.", [_LEARNED_MODEL], above=0
    )


@dataclass(frozen=True)
class PlannerConfig:
    budget: int = setting(5, "Calls of the model for each action chosen.", low=0, high=100)
    eval_budget: int | None = setting(None, "The same outside training. `none` is `planner.budget`.", low=0, high=100)
    eval_search: Literal["best-first", "random", "none"] = setting(
        "best-first", "Which branch an evaluation and a loaded policy expand. Training takes the best."
    )
    dynamics_weight: float = setting(1.0, "Of the predicted features' mean squared error.", low=0)
    train_extractor: bool = setting(True, "The model's losses train the extractor, as the values' loss does.")
    predict_action: bool = setting(True, "The model also learns to tell the action from its own prediction.")
    noise: bool = setting(False, "The model gets normal noise, for environments with chance.")


@dataclass(frozen=True)
class MuesliConfig:
    model: Literal["lstm", "dense"] = setting("lstm", "The dynamics. The last of `net.hidden` is the latent's size.")
    width: int = setting(
        64, "Of the hidden layers of heads and projections, and of the `dense` model.", low=1, high=2**16
    )
    head_layers: int = setting(1, "Hidden layers in each head of `lstm`.", [_LSTM], low=0, high=4)
    last_layer: bool = setting(True, "A dense layer of the latent's size comes before the first LSTM step.", [_LSTM])
    projections: bool = setting(
        False, "Two dense layers come before each head, separate for the root and for later.", [_LSTM]
    )
    unroll: int = setting(4, "K: steps of the model from each root.", low=1, high=50)
    roots: int = setting(16, "L: consecutive roots in each of the `train.batch_size` sequences.", low=1, high=1000)
    returns: Literal["retrace", "monte-carlo"] = setting("retrace", "How returns are estimated.")
    retrace_lambda: float = setting(0.95, "λ of Retrace.", [when("muesli.returns", "retrace")], low=0, high=1)
    horizon: int = setting(
        1000,
        "Monte Carlo returns bootstrap this far from a sequence's start, and at least L + K.",
        [when("muesli.returns", "monte-carlo")],
        low=1,
        high=100_000,
    )
    replay_share: float = setting(
        0.75, "The share of a batch from the whole replay. The rest is recent.", low=0, high=1
    )
    recent_steps: int = setting(512, "How many of the newest steps count as recent.", low=1)
    sampling: Literal["steps", "episodes"] = setting("steps", "What replay draws uniformly.")
    clip: Literal["weight", "ratio"] = setting("weight", "With `ratio`, a clipped importance ratio gives no gradient.")
    advantage_clip: float = setting(1.0, "c: where the CMPO policy clips advantages.", low=0, high=30)
    cmpo_weight: float = setting(1.0, "λ: the weight of the root's KL divergence.", low=0)
    kl_weighting: Literal["mean", "paper"] = setting(
        "mean", "`mean` averages the KL over all depths. `paper` adds the root's to the mean of the others."
    )
    uniform_mix: float = setting(0.003, "The share of a uniform policy in CMPO's prior.", low=0, high=1)
    behaviour_mix: float = setting(0.0, "The share of the behaviour policy in it.", low=0, high=1)
    variance_decay: float = setting(0.99, "β of the advantages' running variance.", low=0, below=1)
    variance_epsilon: float = setting(1e-12, "Added to that variance.", above=0)
    variance_per_depth: bool = setting(False, "Keep a variance for each depth of the unroll.")
    policy_weight: float = setting(1.0, "Of the policy's losses.", low=0)
    value_weight: float = setting(0.25, "Of the value's loss.", low=0)
    reward_weight: float = setting(1.0, "Of the reward's loss.", low=0)
    timeout_reward: float | None = setting(
        None, "Learn a truncation as a termination with this reward. Scores stay as they are."
    )


@dataclass(frozen=True)
class OptimiserConfig:
    kind: str = setting(
        "adam", "`adam`, `rmsprop` (centred, with decay 0.95), or any Optax optimiser, such as `optax:adamw`."
    )
    learning_rate: Schedule = setting(Schedule(((0, 1e-3), (Share(1.0), 5e-5))), "The step size.", low=0)
    epsilon: float = setting(1e-8, "Added to the denominator.", [when("optimiser.kind", "adam", "rmsprop")], above=0)
    epsilon_in_root: bool = setting(
        False, "RMSProp adds epsilon under the root, as Nature DQN does.", [when("optimiser.kind", "rmsprop")]
    )
    weight_decay: float = setting(
        0.0,
        "Each step also shrinks the weights by this times the rate, as AdamW does.",
        [when("optimiser.kind", "adam", "rmsprop")],
        low=0,
        high=100,
    )
    max_norm: float | None = setting(None, "Clip gradients to this global norm, which underrates rare errors.", above=0)
    max_value: float | None = setting(None, "Then clip each of their elements to plus or minus this.", above=0)
