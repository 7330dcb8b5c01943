"""Tunes `algorithm` and `leaf_size` against measured time. Neither can change a prediction."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np

from knn_lab.config.parameters import DEFAULT_PARAMS, INDEX_PARAMETERS, Params
from knn_lab.model.member import Member
from knn_lab.neighbors.backends import list_algorithms
from knn_lab.neighbors.index import NeighborIndex
from knn_lab.tuning.initial_trials import INITIAL_INDEXES
from knn_lab.tuning.problem import TuningProblem
from knn_lab.tuning.sampler import Sampler
from knn_lab.tuning.search import SearchResult
from knn_lab.tuning.space import SearchSpace, make_index_space
from knn_lab.tuning.storage import TrialStorage
from knn_lab.tuning.trainer import Trainer

MAX_QUERY_COUNT = 500
WARM_UP_ROW_COUNT = 300
MIN_RELIABLE_SECONDS = 0.02  # a shorter timing is noisy, so it is repeated
REPEAT_COUNT = 3
# Brute force has no leaves, but every record and model has a `leaf_size`.
_DEFAULT_LEAF_SIZE = {"leaf_size": DEFAULT_PARAMS["leaf_size"]}


@dataclass(frozen=True)
class IndexTiming:
    """The seconds to build the index `index` for a candidate and query every training row."""

    number: int
    candidate_params: Params
    index: Params
    seconds: float


def tune_index(
    problem: TuningProblem,
    trainer: Trainer,
    search_result: SearchResult,
    storage: TrialStorage,
    on_timing: Callable[[IndexTiming], None],
    params: Params,
) -> tuple[Params, list[IndexTiming]]:
    """Return the fastest index parameters for the candidate `params`, and all timings.

    A staged search times each stage's best candidate instead. A stored timing is not repeated.
    """
    settings, space = problem.settings, make_index_space(problem.settings)
    study = storage.open_study("index", maximize=False)
    timings: list[IndexTiming] = []

    def get_timing(member: Member, params: Params, index: Params) -> IndexTiming:
        key = params, _DEFAULT_LEAF_SIZE | index
        stored = (IndexTiming(**record) for record in study.records)
        timing = next((each for each in stored if (each.candidate_params, each.index) == key), None)
        if timing is None:
            timing = IndexTiming(len(study.records), *key, _measure_seconds(member, *key))
            study.add_trial(asdict(timing), timing.index, space.choices, timing.seconds)
        if timing not in timings:
            timings.append(timing)
            on_timing(timing)
        return timing

    index, stages = _DEFAULT_LEAF_SIZE | space.project_params({}), settings.search_space.stages
    if settings.model.name == "centroid":
        return index, timings
    for names, best in zip(stages, search_result.stage_best_candidates, strict=True):
        if set(names) & set(INDEX_PARAMETERS):
            member, points = trainer.fit_member(best.params), space.list_grid_points(index, names)
            index = _select_fastest([get_timing(member, best.params, point) for point in points])
    if not stages and settings.study.index_trials:
        member = trainer.fit_member(params)
        sampler = Sampler(
            _restrict_algorithms(space, member), INITIAL_INDEXES, settings.seed, maximize=False
        )
        for number in range(settings.study.index_trials):
            if (proposal := sampler.ask(number)) is None:
                break
            sampler.tell(proposal, get_timing(member, params, proposal.params).seconds)
        index = _select_fastest(timings)
    return index, timings


def _select_fastest(timings: list[IndexTiming]) -> Params:
    return min(timings, key=lambda timing: timing.seconds).index


def _restrict_algorithms(space: SearchSpace, member: Member) -> SearchSpace:
    points, distance = member.points, member.distance
    supported = list_algorithms(
        distance["metric"], distance["p"], points.shape, has_negative_values=bool(points.min() < 0)
    )
    algorithms = [name for name in space.choices["algorithm"] if name in ("auto", *supported)]
    return replace(space, choices=space.choices | {"algorithm": algorithms or ["brute"]})


def _measure_seconds(member: Member, params: Params, index_params: Params) -> float:
    """Use one thread's CPU time, which other load on the machine does not affect."""

    def measure_once(points: np.ndarray) -> float:
        queries = points[:: 1 + len(points) // MAX_QUERY_COUNT]
        start_time = time.thread_time()
        index = NeighborIndex(points, **member.distance, **index_params, n_jobs=1, copy=False)
        built_time = time.thread_time()
        if "radius" in params:
            index.map_within_radius(queries, params["radius"], lambda *_: None)
        else:
            index.map_nearest(queries, params["n_neighbors"], lambda *_: None)
        query_seconds = (time.thread_time() - built_time) * len(points) / len(queries)
        return built_time - start_time + query_seconds

    if params["metric"] != "precomputed":
        measure_once(member.points[:WARM_UP_ROW_COUNT])  # loads the compiled code
    seconds = measure_once(member.points)
    for _ in range(REPEAT_COUNT if seconds < MIN_RELIABLE_SECONDS else 0):
        seconds = min(seconds, measure_once(member.points))
    return seconds
