"""Which evaluator suits an environment that runs in Python."""

from collections.abc import Callable

from reverie.acting.player import Player
from reverie.envs.source import EnvSource
from reverie.evaluation.asynchronous import AsynchronousEvaluator
from reverie.evaluation.evaluators import HostedEvaluator, VectorEvaluator
from reverie.settings.config import RunConfig


def hosted_evaluator(
    config: RunConfig, player: Player, source: EnvSource, must_stop: Callable[[], bool] = lambda: False
) -> HostedEvaluator:
    if source.batch_size:
        return VectorEvaluator(config, player, source, must_stop)
    return (AsynchronousEvaluator if config.env.asynchronous else HostedEvaluator)(config, player, source, must_stop)
