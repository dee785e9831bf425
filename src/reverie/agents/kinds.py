"""The agents that `agent.kind` names, and the built-in optimisers. Reading this list loads none of them."""

from typing import NamedTuple


class Kind(NamedTuple):
    reference: str
    sections: tuple[str, ...]  # the settings that not every agent reads


KINDS = {
    "value": Kind("reverie.agents.value.agent:ValueAgent", ()),
    "dyna": Kind("reverie.agents.dyna.agent:DynaAgent", ("dyna",)),
    "planner": Kind("reverie.agents.dyna.planner:PlanningAgent", ("dyna", "planner")),
    "muesli": Kind("reverie.agents.muesli.agent:MuesliAgent", ("muesli",)),
}

OPTIMISERS = ("adam", "rmsprop")


def reference_of(kind: str, has_memory: bool, has_traces: bool) -> str:
    if kind == "value" and has_memory:
        return "reverie.agents.value.recurrent:RecurrentAgent"
    if kind == "value" and has_traces:
        return "reverie.agents.value.traces:TraceAgent"
    return KINDS[kind].reference if kind in KINDS else kind
