"""The search on one set of training rows, from the search space to the best candidate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched

from knn_lab.config.composition.yaml_files import read_yaml
from knn_lab.config.parameters import INDEX_PARAMETERS, TRANSFORM_PARAMETERS
from knn_lab.config.paths import PACKAGED_CONF
from knn_lab.config.search import SearchSpaceSettings
from knn_lab.tuning.aggregation_grid import make_aggregation_grid
from knn_lab.tuning.executors import Executor
from knn_lab.tuning.initial_trials import DEFAULT_TRIAL_COUNT, INITIAL_TRANSFORMS
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.pruning import PruningSchedule
from knn_lab.tuning.sampler import GRID_SAMPLER_CONFIG, Sampler
from knn_lab.tuning.selection import BestCandidate, select_best_candidate
from knn_lab.tuning.space import SearchSpace, make_transform_space
from knn_lab.tuning.storage import TrialStorage
from knn_lab.tuning.study import PendingTrial, Study
from knn_lab.tuning.trial import Trial
lazy from knn_lab.tuning.importance import compute_parameter_importances

WIDE_SPACE_TRIAL_COUNT = 40
MIN_FINALIST_COUNT = 3


@dataclass(frozen=True)
class SearchResult:
    """The trials of a search, and its best candidate.

    Attributes
    ----------
    trials : list of Trial
        All trials. The finalists of a subsampled search occur again at the end.
    final_trials : list of Trial
        The complete trials that were scored on `final_problem`.
    best_candidate : BestCandidate
        The candidate that `study.select` chooses.
    final_problem : TuningProblem
        The folds of the best candidate's score.
    stage_best_candidates : list of BestCandidate
        The best candidate after each of `search_space.stages`.
    stopped_early : bool
        Whether `study.timeout` ended the search.
    """

    trials: list[Trial]
    final_trials: list[Trial]
    best_candidate: BestCandidate
    final_problem: TuningProblem
    stage_best_candidates: list[BestCandidate]
    stopped_early: bool

    @property
    def parameter_importances(self) -> dict[str, float]:
        """The importance of each transform parameter that varied. They sum to 1."""
        return compute_parameter_importances(self.trials)


class Search:
    """A joint or staged search. The constructor validates the settings against the dataset.

    Parameters
    ----------
    problem : TuningProblem
        The rows, folds, scorer and settings.

    Attributes
    ----------
    subsampled_problem : TuningProblem
        What the trials are scored on: `problem`, or `study.sample_rows` of its rows.
    space : SearchSpace
        The transform parameters' values.
    grid : AggregationGrid
        The candidates inside each trial.
    n_trials : int
        The planned number of trials, or of stages.
    """

    def __init__(self, problem: TuningProblem) -> None:
        self.problem = problem
        settings, stages = problem.settings, problem.settings.search_space.stages
        self.subsampled_problem = problem if stages else problem.subsample_rows()
        self.space = make_transform_space(
            settings, problem.dataset.schema, problem.dataset.y[problem.rows]
        )
        self.grid = make_aggregation_grid(self.subsampled_problem)
        if stages:
            self.n_trials = len(stages)
        elif settings.sampler == GRID_SAMPLER_CONFIG and settings.study.n_trials is None:
            self.n_trials = len(self.space.list_grid_points({}, list(TRANSFORM_PARAMETERS)))
        else:
            self.n_trials = self.space.count_points(
                settings.study.n_trials or _choose_trial_count(self.space)
            )

    def run(
        self,
        executor: Executor,
        storage: TrialStorage | None = None,
        on_trial: Callable[[Trial], None] = lambda trial: None,
    ) -> SearchResult:
        """Run or resume the search.

        Parameters
        ----------
        executor : Executor
            Scores the folds.
        storage : TrialStorage, optional
            The trials of earlier runs. Without it, the search writes no file.
        on_trial : callable, optional
            Called with each finished or resumed trial, in order.
        """
        settings, storage = self.problem.settings, storage or TrialStorage()
        study = Study("geometry", self.subsampled_problem, self.space, executor, storage, on_trial)
        stage_bests = list(self._search_stages(study))
        stopped_early = study.has_timed_out if stage_bests else self._search_jointly(study)
        final = study
        if self.subsampled_problem is not self.problem:
            problem = self.problem.limit_validation_rows()
            final = Study("final", problem, self.space, executor, storage, on_trial)
            count = 1 if stopped_early else max(MIN_FINALIST_COUNT, settings.ensemble.max_members)
            _rescore_top_trials(final, study.trials, count)
        return SearchResult(
            trials=study.trials + (final.trials if final is not study else []),
            final_trials=[trial for trial in final.trials if trial.state == "complete"],
            best_candidate=stage_bests[-1]
            if stage_bests
            else select_best_candidate(final.trials, settings.study.select),
            final_problem=final.problem,
            stage_best_candidates=stage_bests,
            stopped_early=stopped_early,
        )

    def _search_jointly(self, study: Study) -> bool:
        """Run until `n_trials` or the end of the space. Return whether the timeout came first."""
        settings, sign = self.problem.settings, self.problem.sign
        pruning = PruningSchedule.from_problem(study.problem)
        sampler = Sampler(
            self.space,
            INITIAL_TRANSFORMS,
            settings.seed,
            maximize=sign > 0,
            config=settings.sampler,
            pruner=pruning.pruner,
        )
        while (start := len(study.trials)) < self.n_trials:
            if study.has_timed_out:
                return True
            independent_count = sampler.count_initial_points() if pruning.is_default else 0
            numbers = range(self.n_trials)[start:][: study.choose_batch_size(independent_count)]
            proposals, batch = [], []
            for number in numbers:
                if (proposal := sampler.ask(number, study.get_stored_params(number))) is None:
                    break
                proposals.append(proposal)
                should_prune = partial(pruning.should_prune, proposal)
                is_prunable = pruning.may_prune(number, proposal)
                batch.append(
                    PendingTrial(number, proposal.params, self.grid, should_prune, is_prunable)
                )
            for proposal, trial in zip(
                proposals, study.run_batch(batch, pruning.steps), strict=True
            ):
                sampler.tell(proposal, sign * trial.best_signed_score, trial.state)
            if len(batch) < len(numbers):
                break
        return False

    def _search_stages(self, study: Study) -> Iterator[BestCandidate]:
        """Try every combination of each stage's parameters, and yield the best after each."""
        settings = self.problem.settings
        best: BestCandidate | None = None
        for names in settings.search_space.stages:
            if best is None or set(names) - set(INDEX_PARAMETERS):
                fixed, start = best.params if best else {}, len(study.trials)
                grid = self.grid.fix_params(fixed, names)
                points = list(enumerate(self.space.list_grid_points(fixed, names), start))
                for batch in batched(points, study.choose_batch_size(len(points)), strict=False):
                    if not study.has_timed_out:
                        study.run_batch([PendingTrial(*point, grid) for point in batch])
                # An interrupted stage may not have reached the previous stage's best parameters.
                trials = study.trials[0 if study.has_timed_out else start :]
                best = select_best_candidate(trials, settings.study.select)
            yield best


def _choose_trial_count(space: SearchSpace) -> int:
    """The initial trials suit the packaged space. Only the sampler reaches values beyond it."""
    packaged = read_yaml(PACKAGED_CONF / "search_space" / "default.yaml")["search_space"]
    packaged_choices = SearchSpaceSettings(**packaged).get_choices()
    is_wider = any(
        len(values) > 1 and not set(values) <= set(packaged_choices.get(name, values))
        for name, values in space.choices.items()
    )
    return WIDE_SPACE_TRIAL_COUNT if is_wider else DEFAULT_TRIAL_COUNT


def _rescore_top_trials(final: Study, trials: list[Trial], count: int) -> None:
    """The best k grows with the row count. One trial at a time bounds the memory."""
    grid = make_aggregation_grid(final.problem)
    complete = [trial for trial in trials if trial.state == "complete"]
    for trial in sorted(complete, key=lambda trial: -trial.best_signed_score)[:count]:
        final.run_batch([PendingTrial(trial.number, trial.transform_params, grid)])
