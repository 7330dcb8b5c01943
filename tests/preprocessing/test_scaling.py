import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.metric_learning.params import TransformParams
from knn_lab.preprocessing.target import fit_target_transformer
from tests.metric_learning.learners import make_learner


@pytest.mark.parametrize(
    ("name", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler)]
)
def test_scaling_numeric_columns_equals_scikit_learn(name, scaler):
    values = np.random.default_rng(0).lognormal(size=(50, 3))
    transform = make_learner(ColumnBlocks(values), values[:, 0]).fit(TransformParams(scaling=name))
    expected = scaler().fit(values).transform(2 * values)
    assert np.allclose(transform.transform(ColumnBlocks(2 * values)), expected)


@pytest.mark.parametrize("scaling", ["standard", "minmax"])
@pytest.mark.parametrize(("code", "count"), [(-999, 20), (999_999, 1)])
def test_scaling_isolated_code_equals_missing_value(scaling, code, count):
    values = np.random.default_rng(0).uniform(20, 80, (200, 1))
    points = []
    for replacement in (code, np.nan):
        values[:count] = replacement
        learner = make_learner(ColumnBlocks(values), np.zeros(200))
        points.append(learner.fit(TransformParams(scaling=scaling)).transform(ColumnBlocks(values)))
    assert np.array_equal(*points)


def test_category_encoding_high_cardinality_has_bounded_width():
    rng = np.random.default_rng(0)
    blocks = ColumnBlocks(rng.integers(0, 500, (2000, 1)).astype(float))
    learner = make_learner(blocks, rng.integers(0, 10, 2000), ["category"])
    assert learner.fit(TransformParams()).transform(blocks).shape[1] == 24
    assert learner.fit(TransformParams(categories="target")).transform(blocks).shape[1] == 4


def test_target_encoding_seen_and_unseen_levels_equal_smoothed_mean():
    blocks = ColumnBlocks(np.repeat([0.0, 1.0], [10, 30])[:, None])
    learner = make_learner(blocks, np.repeat([3.0, -1.0], [10, 30]), ["category"])
    transform = learner.fit(TransformParams(categories="target"))
    rare, common, unseen = transform.transform(ColumnBlocks(np.array([[0.0], [1], [-1]])))[:, 0]
    assert rare / common == pytest.approx((3 * 10 / 20) / (-1 * 30 / 40))
    assert unseen == 0


@pytest.mark.parametrize("name", ["none", "log", "power"])
def test_target_transformer_negative_values_round_trip(name):
    y = np.array([-5.0, -5.0, 0.0, 3.0, 900.0])
    transformer = fit_target_transformer(name, y)
    assert np.allclose(transformer.inverse_transform(transformer.transform(y)), y)
