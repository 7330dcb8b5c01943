import numpy as np
import pytest

from knn_lab.config.domains import Range
from knn_lab.exceptions import UserError
from knn_lab.tuning.sampler import Sampler
from knn_lab.tuning.space import SearchSpace

FINITE_SPACE = SearchSpace(
    {"metric": ["minkowski", "cosine"], "p": [1, 1.1, 1.2, 1.3], "scaling": ["standard", "none"]}
)
POINTS = list(FINITE_SPACE.iterate_points())


def make_continuous_space(bounds):
    return SearchSpace({"metric": ["minkowski"], "p": bounds.discretize()}, ranges={"p": bounds})


def run_sampler(space, count, name=None, stored=(), seed=0, **arguments):
    config = name and {"_target_": f"optuna.samplers.{name}", **arguments}
    sampler, points = Sampler(space, [{}, {"p": 1}], seed, maximize=False, config=config), []
    for number in range(count):
        proposal = sampler.ask(number, stored[number] if number < len(stored) else None)
        if proposal is None:
            break
        points.append(proposal.params)
        sampler.tell(proposal, abs(proposal.params.get("p", 9) - 2.6))
    return points


@pytest.mark.parametrize("name", [None, "GridSampler", "RandomSampler", "BruteForceSampler"])
def test_ask_finite_space_yields_each_point_once(name):
    points = run_sampler(FINITE_SPACE, 20, name)
    assert len(POINTS) == 10
    assert sorted(map(repr, points)) == sorted(map(repr, POINTS))


def test_ask_explicit_grid_stops_after_its_points():
    grid = {"metric": ["minkowski"], "p": [1.1, 1.3], "scaling": ["none"]}
    points = run_sampler(FINITE_SPACE, 20, "GridSampler", search_space=grid)
    assert sorted(point["p"] for point in points) == [1.1, 1.3]


@pytest.mark.parametrize("name", [None, "TPESampler"])
def test_ask_continuous_range_approaches_optimum(name):
    space = make_continuous_space(Range(1, 5))
    values = np.array([point["p"] for point in run_sampler(space, 25, name)])
    assert 1 <= values.min() <= values.max() <= 5
    assert np.mean(values % 0.25 != 0) > 0.8
    assert np.abs(values - 2.6).min() < 0.1


def test_ask_log_range_is_uniform_in_logarithm():
    space = make_continuous_space(Range(0.1, 1000, log=True))
    values = [point["p"] for point in run_sampler(space, 100, "RandomSampler")]
    assert 4 < np.median(values) < 25


def test_ask_seed_determines_proposals():
    space = make_continuous_space(Range(1, 5))
    first, second, other = (run_sampler(space, 4, "RandomSampler", seed=s) for s in (0, 0, 1))
    assert first == second != other


def test_ask_stored_params_replace_other_proposal():
    space = make_continuous_space(Range(1, 5))
    stored = run_sampler(space, 3, "RandomSampler", seed=1)
    assert run_sampler(space, 5, "RandomSampler", stored)[:3] == stored


def test_ask_nested_target_is_instantiated():
    base = {"_target_": "optuna.samplers.RandomSampler"}
    arguments = {"fixed_params": {"scaling": "none"}, "base_sampler": base}
    points = run_sampler(FINITE_SPACE, 20, "PartialFixedSampler", **arguments)
    assert [point["scaling"] for point in points] == ["none"] * 5


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("TPESamplr", {}, "Did you mean 'TPESampler'"),
        ("TPESampler", {"startup": 1}, "startup"),
        ("nsgaii.SBXCrossover", {}, "not a subclass of Optuna's BaseSampler"),
        ("BruteForceSampler", {}, "step must be given"),
    ],
)
def test_sampler_invalid_config_raises(name, arguments, message):
    with pytest.raises(UserError, match=message):
        run_sampler(make_continuous_space(Range(1, 5)), 1, name, **arguments)
