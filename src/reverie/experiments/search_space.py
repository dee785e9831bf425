"""What tuning varies: for each setting a list of choices, a range, or a range of factors on its present value."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from reverie.config import values
from reverie.config.fields import Bounds, Schedule
from reverie.config.layers import Layer, dotted, settings_of, stack, unpin_schedules, value_of
from reverie.errors import InputError
from reverie.experiments.sweep_file import OF_THE_SWEEP, shown
from reverie.settings.config import RunConfig

OF_THE_STUDY = (*OF_THE_SWEEP, "train.steps", "eval.episodes", "eval.period")


def default_space(config: RunConfig) -> dict[str, Any]:
    agent, near = config.agent, {"times": [0.25, 4]}
    space: dict[str, Any] = {"optimiser.learning_rate": near, "agent.gamma": [0.9, 0.95, 0.98, 0.99, 0.995]}
    if agent.trace_decay is not None:  # λ-returns have no target network, and take the place of n steps
        return space | {"agent.trace_decay": {"times": [0.5, 1.1]}}
    space["agent.target_period" if agent.target_rate is None else "agent.target_rate"] = near
    if agent.kind == "muesli":
        return space | {
            "muesli.value_weight": near,
            "muesli.replay_share": [0.5, 0.75, 0.9],
            "muesli.uniform_mix": near,
        }
    wanted = {
        "agent.n_step": (not agent.backward, [1, 3, 5]),
        "agent.diffusion": (agent.backward, {"low": 0.1, "high": 0.9}),
        "agent.munchausen_temperature": (agent.munchausen, near),
        "net.noise_scale": (config.net.noisy, [0.1, 0.25, 0.5]),
        "ensemble.prior_scale": (config.ensemble.prior_scale > 0, [1, 3, 10]),
        "ensemble.immediate_weight": (config.ensemble.bonus != "none", near),
        "dyna.rate_scale": (agent.kind in ("dyna", "planner") and config.dyna.model != "exact", near),
        "planner.budget": (agent.kind == "planner", [1, 3, 5]),
    }
    return space | {key: entry for key, (applies, entry) in wanted.items() if applies}


class Dimension(NamedTuple):
    distribution: BaseDistribution
    choices: Mapping[str, Any] | None = None  # by how the study shows them
    base: Any = None  # what a factor multiplies


class SearchSpace:
    def __init__(self, source: str, table: Mapping[str, Any], config: RunConfig) -> None:
        self._source, self._config, self.table = source, unpin_schedules(config), dotted(table, _is_range)
        if not self.table:
            raise InputError(f'{source} leaves nothing to tune. Add a line such as "agent.n_step" = [1, 3].')
        self._dimensions = {key: self._dimension(key, entry) for key, entry in self.table.items()}
        for key, dimension in self._dimensions.items():
            own: Any = dimension.distribution
            for drawn in dimension.choices or (own.low, own.high):
                stack(RunConfig, [self.layer({key: drawn})])

    def suggest(self, trial: Any) -> dict[str, Any]:
        def drawn(key: str, own: Any) -> Any:
            if isinstance(own, CategoricalDistribution):
                return trial.suggest_categorical(key, own.choices)
            suggest = trial.suggest_int if isinstance(own, IntDistribution) else trial.suggest_float
            return suggest(key, own.low, own.high, log=own.log)

        return {key: drawn(key, dimension.distribution) for key, dimension in self._dimensions.items()}

    def layer(self, parameters: Mapping[str, Any]) -> Layer:
        return Layer(self._source, {key: self._setting(key, drawn) for key, drawn in parameters.items()})

    def _setting(self, key: str, drawn: Any) -> Any:
        _, choices, base = self._dimensions[key]
        if choices is not None:
            return choices[drawn]
        if base is None:
            return drawn if isinstance(drawn, int) else _rounded(drawn)
        field = settings_of(RunConfig).get(key)
        bounds = Bounds() if field is None else field.metadata["bounds"]

        def scaled(number: float) -> float:
            product = round(number * drawn) if isinstance(number, int) else _rounded(number * drawn)
            product = product if bounds.low is None else max(product, bounds.low)
            return product if bounds.high is None else min(product, bounds.high)  # type: ignore[no-any-return]

        if isinstance(base, Schedule):
            return values.write(Schedule(tuple((step, scaled(level)) for step, level in base.knots)))
        return scaled(base)

    def _dimension(self, key: str, entry: Any) -> Dimension:
        table, _, name = key.rpartition(".")
        place, known = f"{self._source}: {key}", settings_of(RunConfig)
        if key in OF_THE_STUDY:
            raise InputError(f"{place} is the same for all trials. Leave it out, and give it as a flag.")
        if isinstance(entry, list) and entry:
            choices = {shown(choice): choice for choice in entry}
            return Dimension(CategoricalDistribution(list(choices)), choices)
        if key not in known and key.rpartition(".")[0] not in known:
            stack(RunConfig, [Layer(self._source, {key: entry})])  # its error offers the nearest name
        is_range = _is_range(entry) and (entry.keys() == {"times"} or entry.keys() - {"log"} == {"low", "high"})
        ends = entry.get("times", [entry.get("low"), entry.get("high")]) if is_range else None
        is_pair = isinstance(ends, list) and len(ends) == 2 and all(map(_is_number, ends))
        if not (ends and is_pair and ends[0] < ends[1] < float("inf")):
            raise InputError(
                f"{place} = {entry!r:.60} is nothing to search. Give a list, "
                "{ low = 1e-4, high = 1e-2, log = true }, or { times = [0.5, 2] }."
            )
        is_log = "times" in entry or entry.get("log") is True
        if is_log and ends[0] <= 0:
            raise InputError(f"{place} is searched on a log scale, which cannot reach {ends[0]}. Start above 0.")
        if "times" in entry:
            base = value_of(self._config, key) if key in known else value_of(self._config, table).get(name)
            if type(base) not in (int, float, Schedule) or not base:
                raise InputError(
                    f"{place} is now {values.write(base)!r}, which has no multiples. Give a list or a range."
                )
            return Dimension(FloatDistribution(ends[0], ends[1], log=True), base=base)
        for end in ends:
            stack(RunConfig, [Layer(self._source, {key: end})])
        kinds = (known[key].type, *get_args(known[key].type)) if key in known else (type(ends[0] + ends[1]),)
        if int in kinds:
            return Dimension(IntDistribution(int(ends[0]), int(ends[1]), log=is_log))
        return Dimension(FloatDistribution(ends[0], ends[1], log=is_log))


def _is_range(entry: Any) -> bool:
    return isinstance(entry, dict) and bool(entry.keys() & {"low", "high", "times"})


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")
