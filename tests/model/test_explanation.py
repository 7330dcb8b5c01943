import numpy as np
import pandas as pd
import pytest

from knn_lab.aggregation.params import AggregationParams
from knn_lab.exceptions import UserError
from knn_lab.metric_learning.params import TransformParams
from knn_lab.preprocessing.target import TargetTransformer
from tests.data.tables import customers, load
from tests.experiment.tables import make_regression_frame
from tests.model.models import assemble_model, fit_member, fit_model, tune_in_directory

pytestmark = pytest.mark.filterwarnings("ignore::knn_lab.model.checks.FlaggedRowsWarning")

FRAME = customers(120).assign(code=[f"C-{index:03}" for index in range(120)])
QUERIES = pd.concat([customers(15, seed=1), FRAME[:5]])  # the last five are training rows
LOCAL_LINEAR = AggregationParams(30, weights="triweight", aggregation="local_linear", ridge=0.05)


def make_ensemble(dataset, powers=(1, 1, 1)):
    fields = [
        {},
        {"transform_params": TransformParams(scaling="quantile"), "aggregation": LOCAL_LINEAR},
        {"distance": {"p": 1}, "aggregation": AggregationParams(8)},
    ]
    members = [
        fit_member(dataset, **member_fields, target_transformer=TargetTransformer(power))
        for member_fields, power in zip(fields, powers, strict=True)
    ]
    return assemble_model(dataset, members, [0.5, 0.3, 0.2])


@pytest.mark.parametrize("powers", [(1, 1, 1), (0, 0, 0), (0.5, 0, 1)])
def test_explain_regression_weights_reproduce_prediction(powers):
    model = make_ensemble(load(FRAME, "weight", id="code"), powers)
    rows = model.explain(QUERIES)
    by_query = rows.assign(product=rows.weight * rows.target).groupby("query")
    np.testing.assert_allclose(by_query.weight.sum(), 1)
    np.testing.assert_allclose(by_query["product"].sum(), model.predict(QUERIES), rtol=1e-9)
    assert not rows.duplicated(["query", "row"]).any()
    assert by_query.weight.apply(lambda weights: weights.abs().is_monotonic_decreasing).all()


def test_explain_class_weights_sum_to_uncalibrated_probabilities():
    frame = FRAME.assign(importance=np.random.default_rng(0).uniform(1, 5, len(FRAME)))
    model = make_ensemble(load(frame, id="code", weight="importance"))
    totals = model.explain(QUERIES).pivot_table("weight", "query", "target", "sum", fill_value=0)
    np.testing.assert_allclose(totals[model.classes_], model.predict_proba(QUERIES), atol=1e-9)


def test_explain_file_gives_spreadsheet_row_position_and_id(tmp_path):
    FRAME.to_csv(path := tmp_path / "train.csv", index=False)
    rows = make_ensemble(load(path, "weight", id="code")).explain(QUERIES)
    lines = path.read_text(encoding="utf-8").splitlines()
    assert all(lines[row - 1].endswith(code) for row, code in zip(rows.row, rows.id, strict=True))
    neighbors = pd.read_csv(path).iloc[rows.position]
    assert neighbors.code.tolist() == rows.id.tolist()
    assert neighbors.weight.tolist() == rows.target.tolist()


def test_explain_single_member_matches_kneighbors():
    model = fit_model(load(FRAME, "weight", id="code"))
    distances, rows = model.kneighbors(QUERIES[:15])
    explanation = model.explain(QUERIES[:15])
    np.testing.assert_array_equal(explanation.row, rows.ravel())
    np.testing.assert_allclose(explanation.distance, distances.ravel())


@pytest.mark.parametrize("build", [fit_model, make_ensemble])
def test_neighbor_table_default_width_has_the_weights_of_explain(build):
    model = build(load(FRAME, "weight", id="code"))
    indices, distances, weights = model.predict_all(
        QUERIES, n_neighbors=model.n_neighbors
    ).neighbors
    rows = model.explain(QUERIES)
    np.testing.assert_allclose(weights[weights != 0], rows.weight)
    np.testing.assert_array_equal(model.training.rows[indices[weights != 0]], rows.row)
    np.testing.assert_array_equal(indices < 0, np.isinf(distances))


def test_explain_centroid_model_raises():
    dataset = load(FRAME, id="code")
    model = assemble_model(dataset, [fit_member(dataset).with_centroids(0)], [1.0])
    with pytest.raises(UserError, match="Use kneighbors"):
        model.explain(QUERIES)
    assert np.isnan(model.predict_all(QUERIES, n_neighbors=2).neighbors.weights).all()


def test_explain_refit_all_numbers_test_file_rows_after_training_rows(tmp_path):
    frame = make_regression_frame(90)
    frame[60:].to_csv(tmp_path / "test.csv", index=False)
    overrides = ["dataset.test_path=test.csv", "refit=all", "study.n_trials=1"]
    rows = tune_in_directory(tmp_path, frame[:60], *overrides).model.explain(frame)
    assert rows.position.max() == rows.row.max() == 89
    assert frame.y.iloc[rows.position].tolist() == rows.target.tolist()
