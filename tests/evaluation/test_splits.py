import numpy as np
import pandas as pd
import pytest

from knn_lab.config.split import SplitSettings
from knn_lab.evaluation.splits import adopt_folds, make_folds, split_train_test
from knn_lab.exceptions import UserError
from tests.data.tables import customers, load

TABLE = customers(200).assign(shop=np.arange(200) % 23)


def make_all_splits(table, split, target="churned", seed=0):
    """(training side, held-out side) as Datasets: the test split, then each fold."""
    dataset = load(table, target, split)
    train, test = map(dataset.take, split_train_test(dataset, split, seed))
    return [(train, test)] + [tuple(map(train.take, f)) for f in make_folds(train, split, seed)]


@pytest.mark.parametrize("target", ["churned", "balance"])
def test_splits_default_are_stratified_seeded_partitions(target):
    (train, test), *folds = make_all_splits(TABLE, SplitSettings(), target)
    assert (len(test), len(folds)) == (40, 5)
    assert sorted([*train.rows, *test.rows]) == list(range(200))
    assert sorted(np.concatenate([valid.rows for _, valid in folds])) == sorted(train.rows)
    for inner, valid in [(train, test), *folds]:
        assert not set(inner.rows) & set(valid.rows)
        assert abs(valid.y.mean() - train.y.mean()) < 0.07 * train.y.std()
    assert set(make_all_splits(TABLE, SplitSettings(), target, seed=1)[0][1].rows) != set(test.rows)


def test_make_folds_repeats_differ():
    folds = make_folds(load(TABLE), SplitSettings(), 0, repeats=3)
    assert len({tuple(valid) for _, valid in folds}) == 15


@pytest.mark.parametrize("splitter", [None, "GroupKFold", "KFold", "ShuffleSplit"])
def test_splits_with_group_keep_groups_disjoint(splitter):
    splits = make_all_splits(TABLE, SplitSettings(group="shop", splitter=splitter))
    assert len(splits) >= 5
    assert 30 <= len(splits[0][1]) <= 50
    for train, valid in splits:
        assert "shop" not in train.schema.names
        assert not set(TABLE.shop[train.rows]) & set(TABLE.shop[valid.rows])


@pytest.mark.parametrize("options", [{}, {"splitter": "TimeSeriesSplit"}, {"group": "month"}])
def test_splits_with_time_train_precedes_validation(options):
    table = TABLE.assign(joined=pd.date_range("2020-01-01", periods=200)[::-1])
    table["month"] = np.minimum(np.arange(200) // 9, 20) * (np.arange(200) % 10 > 0)
    for train, valid in make_all_splits(table, SplitSettings(time="joined", **options)):
        assert table.joined[train.rows].max() < table.joined[valid.rows].min()
        assert train.groups is None or not set(train.groups) & set(valid.groups)


def test_split_train_test_rare_class_stays_in_training():
    table = TABLE.copy()
    table.loc[:3, "churned"] = ["once", "thrice", "thrice", "thrice"]
    (train, test), *_ = make_all_splits(table, SplitSettings())
    assert np.bincount(train.y)[[1, 3]].tolist() == [1, 2]
    assert np.bincount(test.y)[[1, 3]].tolist() == [0, 1]


@pytest.mark.parametrize("n_rows", range(6, 14))
def test_make_folds_small_table_reduces_fold_count(n_rows):
    for train, valid in make_all_splits(TABLE[:n_rows], SplitSettings(), "balance"):
        assert min(len(train), len(valid)) >= 2


@pytest.mark.parametrize(
    ("table", "split", "message"),
    [
        (TABLE[:5], SplitSettings(), "too few rows"),
        (TABLE, SplitSettings(group="member"), "too few groups"),
        (TABLE, SplitSettings(time="joined", gap=1e5), "or split.gap"),
        (TABLE, SplitSettings(time="city"), "must hold numbers or dates"),
        (TABLE, SplitSettings(splitter="KFlod"), "Did you mean 'KFold'"),
        (TABLE, SplitSettings(splitter="GroupKFold"), "needs split.group"),
        (TABLE, SplitSettings(splitter="KFold", time="joined"), "TimeSeriesSplit"),
    ],
)
def test_splits_invalid_settings_raise(table, split, message):
    with pytest.raises(UserError, match=message):
        make_all_splits(table, split, "balance")


@pytest.mark.parametrize("splitter", [None, "TimeSeriesSplit"])
def test_splits_with_gap_separate_training_from_validation(splitter):
    table = TABLE.assign(joined=pd.date_range("2020-01-01", periods=200))
    splits = make_all_splits(table, SplitSettings(time="joined", gap=7, splitter=splitter))
    assert len(splits) == 6
    assert {valid.times.min() - train.times.max() for train, valid in splits} == {8}


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([([0, 1], [999])], "pairs of index arrays"),
        ([([0, 1], [1, 2])], "its own training rows"),
        ([], "no fold"),
    ],
)
def test_adopt_folds_invalid_pairs_raise(pairs, message):
    with pytest.raises(UserError, match=message):
        adopt_folds(load(TABLE), pairs, "cv")
