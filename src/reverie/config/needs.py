"""The needs that settings of several sections share."""

from reverie.config.fields import Need

ACTION_VALUES = Need(
    "an agent that learns action values, which Muesli is not", lambda config: config.agent.kind != "muesli"
)
ENVIRONMENT = Need("an environment, which a Learner has not", lambda config: config.env.streams is None)
TRACES = Need("agent.trace_decay", lambda config: config.agent.trace_decay is not None)
NO_TRACES = Need("agent.trace_decay none", lambda config: config.agent.trace_decay is None)
