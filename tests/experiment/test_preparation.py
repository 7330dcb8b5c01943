from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from knn_lab.config.composition import compose_settings
from knn_lab.config.schema import Settings
from knn_lab.data.load import load_arrays
from knn_lab.exceptions import UserError
from knn_lab.experiment.preparation import prepare_experiment, prepare_tuning_problem
from tests.evaluation.test_dependence import make_noise, read_input

FRAME = make_noise(60)


def prepare_arrays(frame=FRAME, groups=None, weights=None, **options):
    load = partial(load_arrays, frame.drop(columns="y"), frame.y, groups=groups, weights=weights)
    return prepare_tuning_problem(Settings(), load, **options)


def list_folds(problem):
    positions = problem.dataset.positions
    return [(set(positions[fold.train]), set(positions[fold.valid])) for fold in problem.folds]


def test_prepare_tuning_problem_fold_count_validates_every_row():
    folds = list_folds(prepare_arrays(cv=3).problem)
    assert {len(valid) for _, valid in folds} == {20}
    assert set().union(*(valid for _, valid in folds[:3])) == set(range(60))


@pytest.mark.parametrize("splitter", [KFold(4), TimeSeriesSplit(3), GroupKFold(3)])
@pytest.mark.parametrize("as_pairs", [False, True])
def test_prepare_tuning_problem_given_folds_refer_to_positions(splitter, as_pairs):
    groups = np.arange(60) % 6 if isinstance(splitter, GroupKFold) else None
    pairs = list(splitter.split(FRAME, groups=groups))
    problem = prepare_arrays(groups=groups, cv=iter(pairs) if as_pairs else splitter).problem
    assert list_folds(problem) == [(set(train), set(valid)) for train, valid in pairs]


def test_prepare_tuning_problem_zero_weights_keep_positions():
    pairs = [(np.arange(30), np.arange(30, 60))]
    problem = prepare_arrays(weights=np.arange(60) % 2, cv=pairs).problem
    assert list_folds(problem) == [(set(range(1, 30, 2)), set(range(31, 60, 2)))]


@pytest.mark.parametrize("cv", [None, KFold(5, shuffle=True, random_state=0)])
def test_prepare_tuning_problem_infers_groups(cv):
    frame = read_input("repeated_patients")
    problem, split, _ = prepare_arrays(frame, cv=cv)
    assert split.group == "patient_id"
    for train, valid in list_folds(problem):
        assert not set(frame.patient_id[list(train)]) & set(frame.patient_id[list(valid)])


def test_prepare_tuning_problem_infers_time_unless_folds_are_given():
    frame = read_input("random_walk")
    assert prepare_arrays(frame, cv=4).split.time == "date"
    assert prepare_arrays(frame, cv=KFold(4)).split.time is None


@pytest.mark.parametrize("scoring", ["recall", metrics.make_scorer(metrics.recall_score)])
def test_prepare_tuning_problem_labels_make_second_class_positive(scoring):
    frame = FRAME.assign(y=1 * (FRAME.y > -1))
    scorer = prepare_arrays(frame, scoring=scoring, labels=np.array(["no", "yes"])).problem.scorer
    assert scorer.score([0, 1, 1], [0, 1, 0]) == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": "five"}, "a fold count, a splitter or index pairs"),
        ({"cv": [([0, 1, 2], [3, 60])]}, "into 60 rows"),
        ({"frame": FRAME[:3]}, "n_samples=3"),
        ({"scoring": lambda t, p: np.abs(t - p).mean(), "weights": np.arange(60)}, "sample_weight"),
    ],
)
def test_prepare_tuning_problem_invalid_argument_raises(options, message):
    with pytest.raises(UserError, match=message):
        prepare_arrays(**options)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("acuracy", "Did you mean 'accuracy'"),
        ("accuracy", "cannot score a regression"),
        ("sklearn.metrics.f1_score", "f1_score failed"),
    ],
)
def test_prepare_experiment_invalid_extra_scorer_raises(extra, message):
    with pytest.raises(UserError, match=message):
        prepare_experiment(
            compose_settings(["dataset.target=y", f"scorer.extra=[{extra}]"]), FRAME, None
        )
