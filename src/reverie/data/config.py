"""The `[data]` settings."""

from dataclasses import dataclass

from reverie.config.fields import Need, setting

_FIT = [Need("a log, as `reverie fit` reads", lambda config: config.data.fitted)]


@dataclass(frozen=True)
class DataConfig:
    fitted: bool = setting(False, "The run learns from a log alone. `fit` sets this.")
    rows: int = setting(0, "The rows of the log that a live run keeps, as its start counts them.", low=0)
    episode: str = setting("", "The column that names each row's episode. Empty finds the usual names.", _FIT)
    action: tuple[str, ...] = setting((), "The column of the action, or one for each of its factors.", _FIT)
    reward: str = setting("", "The column of the reward.", _FIT)
    terminated: str = setting(
        "",
        "The column that flags a termination. With no such column: `last` for each episode's last row, or `never`.",
        _FIT,
    )
    truncated: str = setting("", "The column that flags an episode which was cut short.", _FIT)
    observation: tuple[str, ...] = setting((), "The observation's columns. Empty takes the remaining numbers.", _FIT)
    mask: tuple[str, ...] = setting((), "The columns that flag the allowed actions.", _FIT)
    ignore: tuple[str, ...] = setting((), "Columns to leave out.", _FIT)
    holdout: float = setting(
        0.15, "The share of episodes that are set aside for the estimate. 0 makes none.", _FIT, low=0, high=0.9
    )
    keep: float = setting(
        0.5,
        "The share of each batch that a run which starts from a fit draws from its log. 0 keeps none.",
        low=0,
        high=0.95,
    )
