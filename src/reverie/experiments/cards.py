"""Shares this machine's cards among worker processes."""

import os
from typing import Any

from reverie.compiler.memory import free_bytes, in_words, memory_share
from reverie.compiler.runtime import usable_cores
from reverie.errors import warn
from reverie.experiments.workers import Place

WORKING_BYTES = 2_000_000_000  # of a card, for a run's intermediate arrays


def cards_for(device: str) -> list[Any]:
    """Those that runs with this `train.device` use."""
    import jax

    return [own for own in jax.devices(None if device == "auto" else device) if own.platform == "gpu"]


def places_for(device: str, state_bytes: int, workers: int | None) -> list[Place]:
    """One for each run at once: by default, one for each card or else each core. `state_bytes` is the largest run's."""
    if not (cards := cards_for(device)):
        return [Place({"JAX_PLATFORMS": "cpu"} if device == "cpu" else {})] * (workers or usable_cores())
    cards = [card for card in cards if free_bytes(card) >= state_bytes] or cards[:1]
    room = [max(1, free_bytes(card) // (state_bytes + WORKING_BYTES)) for card in cards]
    in_turn = [card for lap in range(max(room)) for card, runs in zip(cards, room, strict=True) if lap < runs]
    if workers and workers > len(in_turn):
        warn(f"A run holds {in_words(state_bytes)}, so the cards have room for {len(in_turn)} at once, not {workers}.")
    taken, (variable, share) = in_turn[: workers or len(cards)], memory_share()
    return [
        Place({"CUDA_VISIBLE_DEVICES": _name(card), variable: f"{share / taken.count(card):.4g}"}, holds_card=True)
        for card in taken
    ]


def _name(card: Any) -> str:
    """JAX counts only the cards that this process sees."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[card.local_hardware_id].strip() if visible else str(card.local_hardware_id)
