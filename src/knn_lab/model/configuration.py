"""What a search chose, in the form in which a model stores it for a refit."""

from dataclasses import dataclass
from typing import Any

_REFIT_SECTIONS = ("seed", "dataset", "split", "scorer", "metric", "model")
_SOURCE_KEYS = ("path", "test_path", "builtin")


@dataclass(frozen=True)
class TunedConfiguration:
    """The parameters and settings that fit the same model to other rows.

    Parameters
    ----------
    member_params : list of dict
        The transform and aggregation parameters of each member, by search space key.
    member_weights : list of float
    settings : dict
        The sections of the run's configuration that `select_refit_settings` keeps.
    tunes_decision : bool
        Whether class offsets are tuned for the scorer. If not, the majority vote decides.
    """

    member_params: list[dict[str, Any]]
    member_weights: list[float]
    settings: dict[str, Any]
    tunes_decision: bool = False


def select_refit_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the sections of a run's configuration that a refit needs, without the data's paths.

    Examples
    --------
    >>> select_refit_settings({"n_jobs": 2, "dataset": {"path": "homes.csv", "target": "price"}})
    {'dataset': {'target': 'price'}}
    """
    settings = {key: config[key] for key in _REFIT_SECTIONS if key in config}
    dataset = settings.get("dataset", {})
    return settings | {"dataset": {key: dataset[key] for key in dataset if key not in _SOURCE_KEYS}}
