"""Draws the step, the score and the action values beside a picture of the environment."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image, ImageDraw, ImageFont

LEAST_SIDE, MOST_SIDE = 320, 640  # of a picture's longer side
PANEL, MARGIN, LINE, NAME_WIDTH, VALUE_WIDTH = 250, 12, 18, 96, 52
MOST_ACTIONS, FIRST_ACTION_LINE = 18, 6
BACKGROUND, TEXT, DIM, CHOSEN = (18, 20, 26), (236, 238, 242), (120, 128, 142), (255, 184, 48)


class Moment(NamedTuple):
    picture: UInt8[np.ndarray, "height width 3"]
    step: int
    score: float
    values: Float[np.ndarray, " actions"]
    action: int | list[int] | None  # a list has the choice of each factor; None once the episode is over
    mask: Bool[np.ndarray, " actions"] | None = None
    reward: float = 0.0  # of the step that led here
    probabilities: Float[np.ndarray, " actions"] | None = None
    state_value: float | None = None


def annotated(moment: Moment, action_names: Sequence[str]) -> Image.Image:
    """Its sides are even, which video codecs need."""
    picture, shown = _resized(Image.fromarray(moment.picture)), _shown_actions(moment)
    height = max(picture.height, 2 * MARGIN + (FIRST_ACTION_LINE + len(shown)) * LINE)
    canvas = Image.new("RGB", (_even(picture.width + PANEL), _even(height)), BACKGROUND)
    canvas.paste(picture, (0, (height - picture.height) // 2))
    draw, left, right = ImageDraw.Draw(canvas), picture.width + MARGIN, picture.width + PANEL - MARGIN
    draw.fontmode = "1"  # smoothed text would take most of a GIF's colours and bytes

    def write(line: int, name: str, value: str, colour: tuple[int, int, int]) -> None:
        draw.text((left, MARGIN + line * LINE), name[:13], colour, _font())
        draw.text((right, MARGIN + line * LINE), value, colour, _font(), anchor="ra")

    write(0, "step", f"{moment.step:,}", TEXT)
    write(1, "reward", f"{moment.reward:.4g}", TEXT)
    write(2, "score", f"{moment.score:.6g}", TEXT)
    if moment.action is None:
        return canvas
    if moment.state_value is not None:
        write(3, "value", f"{moment.state_value:.4g}", TEXT)
    write(FIRST_ACTION_LINE - 1, "action", "value" if moment.probabilities is None else "probability", DIM)
    if moment.probabilities is None:
        values = moment.values[shown]  # they differ little, so bars span their range
        figures, shares = (
            [f"{value:.3g}" for value in values],
            (values - values.min()) / max(float(np.ptp(values)), 1e-9),
        )
    else:
        shares = moment.probabilities[shown]
        figures = [f"{share:.2f}" for share in shares]
    for line, (action, figure, share) in enumerate(zip(shown, figures, shares, strict=True), FIRST_ACTION_LINE):
        is_allowed, colour = (
            moment.mask is None or moment.mask[action],
            CHOSEN if action in np.ravel(moment.action) else DIM,
        )
        write(line, action_names[action], figure if is_allowed else "masked", colour)
        start, top = left + NAME_WIDTH, MARGIN + line * LINE + 4
        if is_allowed:
            draw.rectangle((start, top, start + 2 + share * (right - VALUE_WIDTH - start - 2), top + 9), colour)
    return canvas


def _shown_actions(moment: Moment) -> list[int]:
    """All of them; or, of too many, the chosen and the best others."""
    ranks = moment.values.astype(float) if moment.mask is None else np.where(moment.mask, moment.values, -np.inf)
    if moment.action is not None:
        ranks[moment.action] = np.inf
    return sorted(np.argsort(-ranks, kind="stable")[:MOST_ACTIONS].tolist())


def _resized(picture: Image.Image) -> Image.Image:
    side = max(picture.size)
    if side > MOST_SIDE:
        return picture.reduce(-(-side // MOST_SIDE))
    factor = -(-LEAST_SIDE // side)
    return picture.resize((picture.width * factor, picture.height * factor), Image.Resampling.NEAREST)


def _even(size: int) -> int:
    return size + size % 2


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)
