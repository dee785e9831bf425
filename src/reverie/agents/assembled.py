"""The base of the built-in agents, whose parts are made from the blueprint when they are built."""

from typing import Any

import equinox as eqx

from reverie.agents.protocol import Agent, Blueprint
from reverie.errors import InputError


class AssembledAgent(Agent):
    """A subclass may replace any part. No part holds a copy of another, and the blueprint cannot be replaced."""

    blueprint: Blueprint = eqx.field(static=True)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "blueprint" and vars(self).get(name, value) != value:
            raise InputError(
                f"{type(self).__name__} replaces self.blueprint, but its parts would keep the old settings. "
                "Pass the changed blueprint to super().__init__."
            )
        super().__setattr__(name, value)
