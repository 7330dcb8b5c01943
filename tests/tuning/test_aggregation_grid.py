import pytest

from knn_lab.config.composition import compose_settings
from knn_lab.tuning.aggregation_grid import AggregationGrid
from knn_lab.tuning.initial_trials import INITIAL_TRANSFORMS
from tests.experiment.tables import make_regression_frame, quick_tune


def test_initial_transforms_are_in_default_space():
    choices = compose_settings([]).search_space.get_choices() | {"target_transform": ["log"]}
    for params in INITIAL_TRANSFORMS:
        assert all(value in choices[name] for name, value in params.items()), params


def test_grid_local_linear_candidates_use_their_own_sizes_and_can_be_fixed():
    grid = AggregationGrid(
        "n_neighbors",
        (1, 5),
        ("uniform", "triweight"),
        aggregations=("mean", "local_linear"),
        ridges=(0.1, 1),
        local_sizes=(32,),
        local_weights=("triweight",),
    )
    local = {"n_neighbors": 32, "weights": "triweight", "aggregation": "local_linear"}
    assert grid.candidates[4:] == [local | {"ridge": 0.1}, local | {"ridge": 1}]
    for params in grid.candidates:
        assert grid.fix_params(params, []).candidates == [params]


@pytest.mark.usefixtures("working_directory")
def test_grid_fixed_k_and_weights_bind_local_linear_candidates():
    overrides = ["study.n_trials=1", "search_space.n_neighbors=7", "search_space.weights=distance"]
    candidates = quick_tune(make_regression_frame(60), *overrides).candidates
    assert set(candidates.aggregation) == {"mean", "local_linear"}
    assert set(zip(candidates.n_neighbors, candidates.weights, strict=True)) == {(7, "distance")}
