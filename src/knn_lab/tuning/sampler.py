"""Proposes and prunes trials through Optuna's ask-and-tell interface."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import TrialState

from knn_lab.config.parameters import Params
from knn_lab.exceptions import UserError
from knn_lab.tuning.optuna_objects import instantiate, make_distributions
from knn_lab.tuning.space import SearchSpace
from knn_lab.tuning.storage import create_study

TOP_TRIAL_COUNT = 3
MAX_MUTATION_ATTEMPTS = 50
MAX_DUPLICATE_PROPOSALS = 100
# Optuna's grid cannot express conditional parameters, so the space enumerates itself.
GRID_SAMPLER_CONFIG = {"_target_": "optuna.samplers.GridSampler"}
TRIAL_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


@dataclass(frozen=True)
class Proposal:
    """A point to evaluate, and the running Optuna trial that receives its scores."""

    params: Params
    trial: optuna.Trial
    is_initial: bool = False


class Sampler:
    """Proposes the points of a space, each at most once.

    It works on an in-memory study that a resumed run rebuilds by asking and telling again in the
    same order. A proposal therefore depends only on the seed, its number and the earlier scores,
    also for a sampler that keeps state of its own.

    Parameters
    ----------
    space : SearchSpace
        The points to choose from.
    initial_params : list of dict
        What the default strategy proposes first, projected onto the space. After that, it
        alternates between TPE and a change to one parameter of a top trial.
    seed : int
        Seeds the sampler.
    maximize : bool
        The direction of the values given to `tell`.
    config : dict, optional
        The `sampler` settings. They replace the default strategy.
    pruner : BasePruner, optional
        Answers `Proposal.trial.should_prune()`.

    Examples
    --------
    >>> sampler = Sampler(SearchSpace({"algorithm": ["brute"]}), [{}], seed=0, maximize=False)
    >>> sampler.ask(0).params, sampler.ask(1)
    ({'algorithm': 'brute'}, None)
    """

    def __init__(
        self,
        space: SearchSpace,
        initial_params: list[Params],
        seed: int,
        *,
        maximize: bool,
        config: dict[str, Any] | None = None,
        pruner: BasePruner | None = None,
    ) -> None:
        self._space = space
        self._seed = seed
        self._sign = 1 if maximize else -1
        self._config = config or {}
        self._distributions = make_distributions(space)
        self._initial = [] if config else _project_initial_params(space, initial_params, seed)
        self._grid = space.iterate_points()
        self._values: dict[frozenset[tuple[str, Any]], float | None] = {}  # of proposed points
        self._complete: list[tuple[float, Params]] = []
        self._is_stopped = False
        self._study = create_study("sampler", None, maximize=maximize)
        self._study.pruner = pruner or self._study.pruner
        self._is_custom = self._config not in ({}, GRID_SAMPLER_CONFIG)
        if self._is_custom:
            with self._translate_errors():
                self._study.sampler = instantiate("sampler", self._config, BaseSampler, seed)

    def ask(self, number: int, stored_params: Params | None = None) -> Proposal | None:
        """Propose trial `number`, or return None if there is no new point.

        `stored_params` are those of a resumed trial. They replace a proposal that differs, as
        that of an unseeded sampler does.
        """
        proposal = self._sample_custom() if self._is_custom else self._sample_default(number)
        if stored_params is not None and (proposal is None or proposal.params != stored_params):
            if proposal is not None:
                self._finish(proposal.trial, None, TrialState.FAIL)
            proposal = self._enqueue(stored_params)
        if proposal is not None:
            self._values[frozenset(proposal.params.items())] = None
        return proposal

    def count_initial_points(self) -> int:
        """Return how many initial points are still to be proposed."""
        return sum(map(self._is_new, self._initial))

    def tell(self, proposal: Proposal, value: float, state: str = "complete") -> None:
        """Record a proposal's value and state: "complete", "pruned" or "failed"."""
        if state == "complete":
            self._complete.append((self._sign * value, proposal.params))
        if state != "failed":
            self._values[frozenset(proposal.params.items())] = value
        self._finish(proposal.trial, value if state == "complete" else None, TRIAL_STATES[state])

    def _sample_default(self, number: int) -> Proposal | None:
        if params := next(filter(self._is_new, self._initial), None):
            return self._enqueue(params, is_initial=True)
        candidates = self._grid
        if not self._config:
            rng = np.random.default_rng([self._seed, number])
            self._study.sampler = TPESampler(
                seed=int(rng.integers(2**31)), n_startup_trials=1, multivariate=True
            )
            # With a few dozen trials, a mutation of a top trial pays as often as TPE does.
            if (number % 2 == 0 or not self._complete) and (proposal := self._sample_once()):
                return proposal
            candidates = chain(self._mutate_top_trials(rng), candidates)
        params = next(filter(self._is_new, candidates), None)
        return None if params is None else self._enqueue(params)

    def _sample_custom(self) -> Proposal | None:
        for _ in range(MAX_DUPLICATE_PROPOSALS):
            if not self._is_stopped and (proposal := self._sample_once()):
                return proposal
        return None

    def _sample_once(self) -> Proposal | None:
        """Ask the study's sampler. A duplicate is told its known value, and gives None."""
        with self._translate_errors():
            trial = self._study.ask()
            params = self._space.suggest_params(lambda name: self._suggest_value(trial, name))
        if self._is_new(params):
            return Proposal(params, trial)
        value = self._values[frozenset(params.items())]
        self._finish(trial, value, TrialState.FAIL if value is None else TrialState.COMPLETE)
        return None

    def _mutate_top_trials(self, rng: np.random.Generator) -> Iterator[Params]:
        top_trials = sorted(self._complete, key=lambda pair: -pair[0])[:TOP_TRIAL_COUNT]
        for _ in range(MAX_MUTATION_ATTEMPTS if top_trials else 0):
            params = top_trials[min(rng.integers(len(top_trials), size=2))][1]
            name = list(params)[rng.integers(len(params))]
            yield self._space.project_params(params | {name: self._space.sample_value(name, rng)})

    def _enqueue(self, params: Params, *, is_initial: bool = False) -> Proposal:
        self._study.enqueue_trial(params)
        trial = self._study.ask({name: self._distributions[name] for name in params})
        return Proposal(params, trial, is_initial)

    def _suggest_value(self, trial: optuna.Trial, name: str) -> Any:
        distribution: Any = self._distributions[name]
        if isinstance(distribution, CategoricalDistribution):
            return trial.suggest_categorical(name, distribution.choices)
        low, high, step = distribution.low, distribution.high, distribution.step
        if isinstance(distribution, IntDistribution):
            return trial.suggest_int(name, low, high, step=step)
        value = trial.suggest_float(name, low, high, step=step, log=distribution.log)
        if bounds := self._space.ranges.get(name):
            return bounds.round_value(value)
        return min(self._space.choices[name], key=lambda choice: abs(choice - value))

    def _is_new(self, params: Params) -> bool:
        return frozenset(params.items()) not in self._values

    def _finish(self, trial: optuna.Trial, value: float | None, state: TrialState) -> None:
        with self._translate_errors():
            try:
                self._study.tell(trial, value, state)
            except RuntimeError as error:
                # An exhaustive sampler calls Study.stop, which raises outside Study.optimize.
                if "Study.stop" not in str(error):
                    raise
                self._is_stopped = True

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                yield
        except (ValueError, ImportError) as error:
            if isinstance(error, UserError) or not self._is_custom:
                raise
            raise UserError(f"The sampler {self._config['_target_']} failed: {error}") from error


def _project_initial_params(
    space: SearchSpace, initial_params: list[Params], seed: int
) -> list[Params]:
    """Return the distinct initial points. All but the first explore the continuous ranges."""
    rng = np.random.default_rng(seed)
    distinct: dict[str, Params] = {}
    for params in initial_params:
        drawn = {name: space.sample_value(name, rng) for name in space.ranges if distinct}
        distinct.setdefault(
            repr(space.project_params(params)), space.project_params(drawn | params)
        )
    return list({repr(point): point for point in distinct.values()}.values())
