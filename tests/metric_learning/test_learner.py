import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor

from knn_lab.config.parameters import PARAMETERS
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.metric_learning.loading import load_transform
from knn_lab.metric_learning.neural import NETWORK_PRESETS
from knn_lab.metric_learning.params import TransformParams
from tests.metric_learning.learners import make_learner, make_mixed_table

RELEVANCES = ["mutual_info", "trees", "linear", "nca"]
PROJECTIONS = ["pca", "lda", "pls", "additive", "nca", "whitened_nca", "neural"]
SCALINGS = ["standard", "robust", "minmax", "quantile", "effect", "none"]
ALL_PARAMS = [
    *(TransformParams(scaling=name) for name in SCALINGS),
    *(TransformParams(relevance=name, categories="target", selection=0.5) for name in RELEVANCES),
    *(TransformParams(projection=name, blend=0.5, components=0.5) for name in PROJECTIONS),
    TransformParams(projection="neural", network="smooth"),
]
SUPERVISED_PARAMS = [
    TransformParams(scaling="effect"),
    *(TransformParams(relevance=name) for name in RELEVANCES),
    *(TransformParams(projection=name) for name in PROJECTIONS[1:]),
]


def test_network_presets_equal_registered_values():
    assert tuple(NETWORK_PRESETS) == tuple(PARAMETERS["network"].domain.names)


@pytest.mark.parametrize(("is_classification", "with_blocks"), [(False, True), (True, False)])
def test_transform_single_row_after_loading_equals_batch(is_classification, with_blocks):
    blocks, y, types = make_mixed_table(90, is_classification, with_blocks=with_blocks)
    blocks.scalars[-1, :6] = [1e300, -1e6, np.nan, 0, -1, np.nan]
    learner = make_learner(blocks, y, types, rows=np.arange(80))
    for params in ALL_PARAMS:
        transform = learner.fit(params)
        batch = transform.transform(blocks)
        loaded = load_transform(transform.type_tag, transform.to_arrays())
        assert batch.dtype == (np.float32 if with_blocks else np.float64)
        assert np.isfinite(batch).all(), params
        for row in (0, 1, 42, 88, 89):
            assert np.array_equal(loaded.transform(blocks[[row]])[0], batch[row]), params
        assert loaded.transform(blocks[:0]).shape == (0, batch.shape[1])


def test_learner_other_rows_and_call_order_give_same_transform():
    blocks, y, types = make_mixed_table(80, is_classification=True, with_blocks=True)
    rows = np.arange(60)
    alone, among_others = (
        make_learner(blocks[rows], y[rows], types),
        make_learner(blocks, y, types, rows=rows),
    )
    expected = {params: alone.fit(params).transform(blocks) for params in reversed(ALL_PARAMS)}
    for params in ALL_PARAMS:
        assert np.array_equal(among_others.fit(params).transform(blocks), expected[params]), params


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize(
    "case", ["two rows", "constant", "all missing", "one label", "huge", "copies"]
)
def test_learner_degenerate_fold_gives_finite_points(case, is_classification):
    is_empty = case in ("constant", "all missing")
    blocks, y, types = make_mixed_table(
        2 if case == "two rows" else 30,
        is_classification,
        with_blocks=is_empty or case == "two rows",
    )
    if is_empty:
        blocks.scalars[:] = blocks.vectors[0][:] = 1.0 if case == "constant" else np.nan
        blocks.texts[0][:] = "same" if case == "constant" else ""
    elif case == "one label":
        y[:] = y[0]
    elif case == "huge":
        blocks.scalars[:, :4] *= [1e200, 1e-200, 1e30, 1]
    elif case == "copies":
        blocks.scalars[:, 1:4] = blocks.scalars[:, :1]
    learner = make_learner(blocks, y, types)
    for params in ALL_PARAMS:
        assert np.isfinite(learner.fit(params).transform(blocks)).all(), params


@pytest.mark.parametrize("is_classification", [False, True])
def test_supervised_transform_informative_column_has_largest_importance(is_classification):
    blocks, y, types = make_mixed_table(400, is_classification)
    learner = make_learner(blocks, y, types)
    for params in SUPERVISED_PARAMS:
        assert learner.fit(params).compute_column_importances(blocks)[0] > 0.5, params


def test_supervised_transform_row_weights_select_informative_column():
    values = np.random.default_rng(0).normal(size=(400, 2))
    is_heavy = np.arange(400) < 150
    y, blocks = np.where(is_heavy, values[:, 0], values[:, 1]), ColumnBlocks(values)
    learner = make_learner(blocks, y, weights=np.where(is_heavy, 100.0, 1.0))
    for params in SUPERVISED_PARAMS:
        if params.projection not in ("lda", "pls"):
            assert learner.fit(params).compute_column_importances(blocks)[0] > 0.6, params


@pytest.mark.parametrize("projection", ["nca", "neural"])
def test_projection_interacting_columns_have_largest_importance(projection):
    blocks = ColumnBlocks(np.random.default_rng(0).uniform(-1, 1, (500, 8)))
    y = (blocks.scalars[:, 0] * blocks.scalars[:, 1] > 0).astype(int)
    transform = make_learner(blocks, y).fit(
        TransformParams(projection=projection, network="smooth")
    )
    assert transform.compute_column_importances(blocks)[:2].sum() > 0.8


def test_neural_embedding_nonlinear_target_halves_plain_error():
    X = np.random.default_rng(0).uniform(size=(800, 10))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    learner = make_learner(ColumnBlocks(X), y, rows=np.arange(600))
    errors = []
    for params in (TransformParams(), TransformParams(projection="neural")):
        points = learner.fit(params).transform(ColumnBlocks(X))
        model = KNeighborsRegressor().fit(points[:600], y[:600])
        errors.append(np.std(model.predict(points[600:]) - y[600:]))
    assert errors[1] < errors[0] / 2


def test_learner_wide_table_keeps_informative_column():
    X = np.random.default_rng(0).normal(size=(100, 2000))
    learner = make_learner(ColumnBlocks(X), (X[:, 1500] > 0).astype(int))
    transform = learner.fit(TransformParams(relevance="trees"))
    assert transform.compute_column_importances(ColumnBlocks(X)).argmax() == 1500


@pytest.mark.parametrize(
    "name",
    ["affine.knots", "affine.scale", "networks.first", "networks.second", "encoder.text0.idf"],
)
def test_load_transform_truncated_or_missing_array_raises(name):
    blocks, y, types = make_mixed_table(20, is_classification=False, with_blocks=True)
    arrays = make_learner(blocks, y, types).fit(TransformParams(projection="neural")).to_arrays()
    with pytest.raises(ValueError, match="shapes"):
        load_transform("pipeline", arrays | {name: arrays[name][:-1]})
    with pytest.raises(ValueError, match="lacks the array"):
        load_transform("pipeline", {key: arrays[key] for key in arrays if key != name})
