import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_lab.exceptions import UserError
from knn_lab.model.checks import FlaggedRowsWarning, InputCheck
from knn_lab.model.serialization import read_model, save_model
from tests.data.tables import customers, load
from tests.model.models import fit_member, fit_model, tune_in_directory

MODEL = fit_model(load(customers(200)))
NEW = customers(40, seed=1)
GRAMS = NEW.assign(weight=NEW.weight * 1000)
METHODS = ["predict", "predict_proba", "predict_all", "kneighbors", "transform", "explain"]


@pytest.mark.parametrize("method", METHODS)
def test_model_rescaled_column_raises(method):
    with pytest.raises(UserError, match=r"'weight'.*another scale.*allow_scale_change"):
        getattr(MODEL, method)(GRAMS)


def test_model_allowed_scale_change_warns(tmp_path):
    save_model(MODEL, tmp_path)
    with pytest.warns(FlaggedRowsWarning, match="another scale"):
        assert len(read_model(tmp_path, allow_scale_change=True).predict(GRAMS)) == 40


@pytest.mark.parametrize("method", METHODS)
def test_model_flagged_rows_warn_once_at_the_call_site(method):
    frame = NEW.copy()
    frame.loc[[1, 2], "city"], frame.loc[5, "weight"] = "Oslo", 7000
    with pytest.warns(FlaggedRowsWarning) as records:
        getattr(MODEL, method)(frame)
    [record] = records
    assert record.filename == __file__
    assert "unseen category in city (rows 1, 2)" in str(record.message)
    assert "range of weight (row 5)" in str(record.message)


def test_model_ordinary_rows_do_not_warn():
    with warnings.catch_warnings(action="error"):
        assert MODEL.predict_all(NEW).format_flags() == [None] * 40


def test_model_frame_records_and_array_predict_the_same():
    frame = NEW.drop(columns="churned").dropna()
    expected = MODEL.predict_proba(frame[frame.columns[::-1]])
    np.testing.assert_array_equal(MODEL.predict_proba(frame.to_numpy()), expected)
    np.testing.assert_array_equal(MODEL.predict_proba(frame.to_dict("records")), expected)
    np.testing.assert_array_equal(MODEL.predict_proba(frame.to_dict("records")[0]), expected[:1])


def test_model_predict_in_chunks_is_unchanged(monkeypatch):
    expected = MODEL.predict(NEW)
    monkeypatch.setattr("knn_lab.model.model.MAX_CHUNK_PROBABILITIES", 9)
    np.testing.assert_array_equal(MODEL.predict(NEW), expected)
    with pytest.raises(UserError, match="another scale"):
        MODEL.predict(GRAMS)


def test_input_check_column_without_values_is_reported():
    features = MODEL.schema.encode(NEW.assign(balance=np.nan))
    check = InputCheck(MODEL.statistics, "new.csv")
    for rows in np.split(np.arange(40), 4):
        check.add(features[rows], {}, rows)
    assert check.finish() == ["No row has a value for 'balance'."]


def test_member_centroids_with_row_weights_raises():
    member = fit_member(load(customers(), weight="visits"))
    with pytest.raises(UserError, match="no row weights"):
        member.with_centroids(0)


@pytest.mark.parametrize(
    ("read", "file_name"), [(pd.read_csv, "reviews.csv"), (pd.read_parquet, "embeddings.parquet")]
)
def test_tune_raw_metric_with_text_or_vectors_raises(read, file_name, tmp_path):
    frame = read(Path(__file__).parents[1] / "inputs" / file_name)
    with pytest.raises(UserError, match="metric=gower compares scalar columns only"):
        tune_in_directory(tmp_path, frame, "metric=gower")
