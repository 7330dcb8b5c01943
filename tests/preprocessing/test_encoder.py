import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.metric_learning.params import TransformParams
from knn_lab.preprocessing import dates
from knn_lab.preprocessing.text import TextEncoder
from tests.metric_learning.learners import make_learner


def test_calendar_features_equal_pandas():
    seconds = np.random.default_rng(0).integers(-3e9, 3e9, 500)
    times, days = pd.to_datetime(seconds, unit="s"), np.append(seconds / 86_400, np.nan)
    expected = {
        dates.HOUR: times.hour + times.minute / 60 + times.second / 3600,
        dates.WEEKDAY: times.day_of_week,
        dates.DAY: times.day - 1,
        dates.MONTH: times.month - 1,
        dates.DAY_OF_YEAR: times.day_of_year - 1 + ((times.month > 2) & ~times.is_leap_year),
    }
    for feature, values in expected.items():
        actual = dates.compute_calendar_feature(days, feature)
        assert np.allclose(actual, np.append(values, np.nan), equal_nan=True)


@pytest.mark.parametrize(
    ("resolution", "span", "expected"),
    [
        ("year", 9000, set()),
        ("month", 9000, {dates.MONTH}),
        ("day", 800, {dates.WEEKDAY, dates.DAY_OF_YEAR, dates.MONTH}),
        ("day", 5, set()),
        ("day", 400, {dates.WEEKDAY}),
        ("hour", 3, {dates.HOUR}),
        ("time", 0.5, {dates.HOUR}),
        ("minute", 600, {dates.HOUR, dates.WEEKDAY}),
    ],
)
def test_calendar_features_follow_resolution_and_span(resolution, span, expected):
    selected = dates.select_calendar_features(np.array([0.0, span, np.nan]), resolution)
    assert {dates.HOUR, dates.WEEKDAY, dates.MONTH, dates.DAY_OF_YEAR} & set(selected) == expected


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (
            ["质量很好推荐购买", "质量很好物流快", "包装破损申请退货", "包装破损太差了"],
            "这个质量很好",
        ),
        (["Software Engineer", "Sr. engineer", "Head nurse", "Nurse, ICU"], "ENGINEERING lead"),
    ],
)
def test_text_encoder_unseen_text_is_nearest_to_related_texts(texts, query):
    encoder = TextEncoder.fit(np.array(texts, object))
    similarities = encoder.encode(np.array(texts, object)) @ encoder.encode(np.array([query]))[0]
    assert similarities[:2].min() > similarities[2:].max() + 0.1


def test_date_after_training_range_keeps_last_trend_and_its_weekday():
    blocks = ColumnBlocks(np.arange(70.0)[:, None])
    transform = make_learner(blocks, np.zeros(70), ["day"]).fit(TransformParams())
    last, same_weekday, next_weekday = transform.transform(ColumnBlocks(np.c_[[69.0, 769, 770]]))
    assert np.array_equal(last, same_weekday)
    assert not np.array_equal(last, next_weekday)


def test_plain_transform_each_column_type_has_about_unit_weight():
    rng = np.random.default_rng(0)
    scalars = np.column_stack([rng.normal(size=300), rng.integers(0, 2000, 300)])
    texts = np.array([f"item {a} {b}" for a, b in rng.integers(0, 40, (300, 2))], object)
    blocks = ColumnBlocks(scalars, (texts,), (rng.normal(0, 50, (300, 40)).astype(np.float32),))
    transform = make_learner(blocks, np.zeros(300), ["number", "day"]).fit(TransformParams())
    assert np.allclose(transform.compute_column_importances(blocks), 0.25, atol=0.02)


@pytest.mark.parametrize("relevance", ["mutual_info", "trees", "linear", "nca"])
def test_feature_weights_vector_column_keeps_its_distances(relevance):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(100, 6)) * np.arange(1, 7)).astype(np.float32)
    blocks = ColumnBlocks(rng.normal(size=(100, 1)), vectors=(vectors,))
    learner = make_learner(blocks, vectors[:, 0].astype(float))
    points = learner.fit(TransformParams(relevance=relevance, selection=0.5)).transform(blocks)
    ratios = pdist(points[:, -6:]) / pdist(vectors)
    assert np.allclose(ratios, ratios[0], rtol=1e-4)


def test_unscaled_transform_vector_column_is_unchanged():
    vectors = np.random.default_rng(0).normal(size=(30, 384)).astype(np.float32)
    blocks = ColumnBlocks(np.empty((30, 0)), vectors=(vectors,))
    points = (
        make_learner(blocks, np.zeros(30)).fit(TransformParams(scaling="none")).transform(blocks)
    )
    assert points.dtype == np.float32
    assert np.array_equal(points, vectors)
