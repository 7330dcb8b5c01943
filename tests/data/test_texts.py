from itertools import product

import numpy as np
import pandas as pd
import pytest

from tests.data.tables import INPUTS, get_column, load, load_column

RNG = np.random.default_rng(0)
SENIORITIES = ["junior", "senior", "lead", "chief", "assistant"]
FIELDS = ["data", "sales", "police", "nursing", "software", "finance"]
TITLES = [" ".join(words) for words in product(SENIORITIES, FIELDS, ["officer", "analyst"])]
CHINESE_WORDS = ["质量", "很好", "物流", "太慢", "价格", "便宜", "不会", "再买", "包装", "破损"]


@pytest.mark.parametrize("options", [{}, {"keep": ["review"]}])
def test_reviews_input_is_text(options):
    dataset = load(INPUTS / "reviews.csv", "y", **options)
    assert [column.type for column in dataset.schema.columns] == ["number", "text"]
    expected = pd.read_csv(INPUTS / "reviews.csv").review.iloc[dataset.positions]
    assert dataset.features.texts[0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("title", RNG.choice(TITLES, 200), "text"),
        ("评论", ["".join(RNG.choice(CHINESE_WORDS, 6)) for _ in range(200)], "text"),
        ("title", np.resize(TITLES, 1200), "category"),
        ("title", RNG.choice(TITLES[:8], 200), "category"),
        ("school", [f"school no {number % 80}" for number in range(200)], "category"),
    ],
)
def test_text_detection_depends_on_words_and_repetition(name, values, expected):
    assert get_column(load_column(values, name), name).type == expected


def test_text_detection_ignores_person_names():
    assert load_column(TITLES, "full_name").schema.names == ["noise"]


def test_text_and_categorical_settings_override_detection():
    assert get_column(load_column(["a", "b"] * 9, text=["x"]), "x").type == "text"
    assert get_column(load_column(TITLES * 2, categorical=["x"]), "x").type == "category"


def test_encode_missing_text_is_empty_string():
    frame = pd.DataFrame({"x": [" new\xa0\n words ", None, "N/A", 12], "noise": 0})
    blocks = load_column(TITLES).schema.encode(frame)
    assert blocks.texts[0].tolist() == ["new words", "", "", "12"]
    assert blocks.find_missing()[:, 1].tolist() == [False, True, True, False]
