"""Builds Optuna's samplers, pruners and distributions from the settings."""

import inspect
from decimal import Decimal
from itertools import pairwise
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from knn_lab.exceptions import UserError
from knn_lab.tuning.space import SearchSpace
from knn_lab.utils.imports import import_callable


def instantiate(key: str, config: dict[str, Any], base: type, seed: int) -> Any:
    """Construct the subclass of `base` that `config["_target_"]` names.

    The other items are its arguments, which may have a `_target_` of their own. A `seed` argument
    defaults to `seed`. `key` names the setting in errors.

    Examples
    --------
    >>> from optuna.pruners import BasePruner
    >>> config = {"_target_": "optuna.pruners.PercentilePruner", "percentile": 25}
    >>> type(instantiate("pruner", config, BasePruner, seed=0)).__name__
    'PercentilePruner'
    """
    path = str(config["_target_"])
    target = import_callable(path)
    if not (isinstance(target, type) and issubclass(target, base)):
        raise UserError(f"{key}._target_={path} is not a subclass of Optuna's {base.__name__}.")
    arguments: dict[str, Any] = {
        name: instantiate(f"{key}.{name}", value, base, seed)
        if isinstance(value, dict) and "_target_" in value
        else value
        for name, value in config.items()
        if name != "_target_"
    }
    if "seed" in inspect.signature(target).parameters:
        arguments.setdefault("seed", seed)
    try:
        return target(**arguments)
    except (TypeError, ValueError, ImportError) as error:
        raise UserError(f"Cannot create the {key} {path}: {error}") from error


def make_distributions(space: SearchSpace) -> dict[str, BaseDistribution]:
    """Return each parameter's distribution: numeric for ranges and evenly spaced values."""
    distributions: dict[str, BaseDistribution] = {}
    for name, choices in space.choices.items():
        is_numeric = len(choices) > 2 and not any(isinstance(value, str) for value in choices)
        steps = {Decimal(str(b)) - Decimal(str(a)) for a, b in pairwise(choices) if is_numeric}
        if bounds := space.ranges.get(name):
            distributions[name] = FloatDistribution(bounds.low, bounds.high, log=bounds.log)
        elif len(steps) != 1:
            distributions[name] = CategoricalDistribution(choices)
        elif all(isinstance(value, int) for value in choices):
            distributions[name] = IntDistribution(choices[0], choices[-1], step=int(*steps))
        else:
            distributions[name] = FloatDistribution(choices[0], choices[-1], step=float(*steps))
    return distributions
