"""Whatever changes the results of a user's function starts a new study."""

import importlib
import sys
import threading

import pytest

from knn_lab.config.composition import compose_settings
from knn_lab.experiment.identity import make_run_identity
from knn_lab.experiment.preparation import prepare_experiment
from tests.experiment.tables import make_regression_frame

OVERRIDES = ["dataset.target=y", "search_space=classic", "search_space.n_neighbors=3"]
COSTS = """
from pathlib import Path

RATE = 1

def get_rate():
    return RATE * float(Path("rate.txt").read_text())

def compute_cost(y_true, y_pred):
    return get_rate() * abs(y_true - y_pred).mean()

def compute_weights(distances):
    return 1 / (get_rate() + distances)

def compute_distance(a, b):
    return get_rate() * abs(a[0] - b[0]) + abs(a[1] - b[1])
"""


@pytest.fixture
def costs(working_directory, monkeypatch):
    (working_directory / "shop").mkdir()
    (working_directory / "shop/costs.py").write_text(COSTS)
    (working_directory / "rate.txt").write_text("1")
    monkeypatch.syspath_prepend(working_directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("shop.costs")
    del sys.modules["shop.costs"], sys.modules["shop"]


def get_study_key(*overrides, scorer=None):
    settings = compose_settings([*OVERRIDES, "split.repeats=1", "split.folds=2", *overrides])
    data = prepare_experiment(settings, make_regression_frame(30), scorer)
    return make_run_identity(data.problem, data.test_rows, scorer).study_key


@pytest.mark.parametrize(
    "override",
    [
        "scorer=shop.costs.compute_cost",
        "search_space.weights=[uniform,shop.costs.compute_weights]",
        "search_space.metric=[minkowski,shop.costs.compute_distance]",
    ],
)
def test_study_key_follows_data_file_and_module_variable(costs, working_directory, override):
    key = get_study_key(override)
    assert get_study_key(override) == key
    (working_directory / "rate.txt").write_text("2")
    assert get_study_key(override) != key
    (working_directory / "rate.txt").write_text("1")
    costs.RATE = 3
    assert get_study_key(override) != key


def test_study_key_follows_loaded_code_and_not_edited_file(costs, working_directory):
    key = get_study_key(scorer=costs.compute_cost)
    (working_directory / "shop/costs.py").write_text(COSTS.replace("RATE = 1", "RATE = 2"))
    assert get_study_key(scorer=costs.compute_cost) == key
    assert get_study_key(scorer=importlib.reload(costs).compute_cost) != key


def test_study_key_unpicklable_scorer_depends_on_its_scores(working_directory):
    lock = threading.Lock()

    def make_scorer(rate):
        def compute_cost(y_true, y_pred):
            with lock:
                return rate * abs(y_true - y_pred).mean()

        return compute_cost

    first, second, other = (get_study_key(scorer=make_scorer(rate)) for rate in (1, 1, 2))
    assert first == second != other


def test_study_key_depends_only_on_scored_settings(working_directory):
    key = get_study_key()
    unscored = ["n_jobs=1", "refit=all", "study.select=one_se", "output_dir=out", "overwrite=true"]
    assert get_study_key(*unscored, "ensemble.max_members=3", "scorer.extra=[mae]") == key
    changes = ["seed=1", "scorer=mae", "split.folds=3", "search_space.p=1", "dataset.drop=[a]"]
    changes += ["sampler=random", "pruner=none"]
    assert len({key, *map(get_study_key, changes)}) == 1 + len(changes)
