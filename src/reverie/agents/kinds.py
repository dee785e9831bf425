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


def reference_of(kind: str, has_memory: bool, has_traces: bool, has_log: bool) -> str:
    variants = {"recurrent:RecurrentAgent": has_memory, "logged:LoggedAgent": has_log, "traces:TraceAgent": has_traces}
    if kind == "value" and (own := next((name for name, applies in variants.items() if applies), None)):
        return f"reverie.agents.value.{own}"
    return KINDS[kind].reference if kind in KINDS else kind
