import numpy as np
import pandas as pd
import pytest

from knn_lab.config.dataset import DatasetSettings
from knn_lab.config.split import SplitSettings
from knn_lab.data.load import load_dataset
from knn_lab.exceptions import UserError
from tests.data.tables import customers, get_messages, load

ROW_COUNT = 300
TABLE = customers(ROW_COUNT)
RNG = np.random.default_rng(1)
DISTINCT = np.sort(RNG.choice(90_000, ROW_COUNT, replace=False)) + 10_000
LEFT = TABLE.churned == "left"
PRICE = np.exp(RNG.normal(11, 0.5, ROW_COUNT)).round()


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("PassengerId", np.arange(ROW_COUNT) + 1, "row ID"),
        ("CUSTOMERID", DISTINCT, "row ID"),
        ("account_number", DISTINCT, "row ID"),
        ("n", RNG.permutation(ROW_COUNT), "row ID"),
        ("X", np.arange(ROW_COUNT) + 1, "row ID"),
        ("subject", DISTINCT, "row ID"),
        ("Unnamed: 0", np.arange(ROW_COUNT) * 2, "row ID"),
        ("ID", ["15A", *map(str, range(1, ROW_COUNT))], "row ID"),
        ("ref", [f"A-{number}" for number in DISTINCT], "row ID"),
        ("country", "Peru", "constant"),
        ("fax", np.nan, "empty"),
    ],
)
def test_audit_uninformative_column_is_dropped_unless_kept(name, values, reason):
    table = TABLE.assign(**{name: values})
    dataset = load(table)
    assert dataset.content_hash == load(TABLE).content_hash
    assert any(name in note and reason in note for note in get_messages(dataset))
    assert name in load(table, keep=[name]).schema.names


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("income", DISTINCT),
        ("v7", DISTINCT),
        ("paid", DISTINCT),
        ("id_score", DISTINCT),
        ("revenue_per_customer", DISTINCT),
        ("number_of_views", DISTINCT),
        ("year", np.arange(ROW_COUNT) + 1700),
        ("reading", np.linspace(0, 1, ROW_COUNT)),
        ("seen", pd.date_range("2020-01-01", periods=ROW_COUNT)),
        ("job", np.resize(["head of sales and marketing", "member of the board"], ROW_COUNT)),
        ("promo", np.where(np.arange(ROW_COUNT) % 3, None, "x")),
        ("separates", LEFT * 10 + RNG.random(ROW_COUNT)),
        ("agrees", LEFT ^ (np.arange(ROW_COUNT) % 40 == 0)),
    ],
)
def test_audit_informative_column_is_kept(name, values):
    assert name in load(TABLE.assign(**{name: values})).schema.names


def test_audit_store_ids_are_categories():
    schema = load(TABLE.assign(store_id=np.arange(ROW_COUNT) % 7)).schema
    assert schema.columns[schema.get_column_index("store_id")].type == "category"


@pytest.mark.parametrize(
    ("target", "copy"),
    [
        (TABLE.churned, TABLE.churned),
        (TABLE.churned, LEFT.astype(int)),
        (TABLE.churned, np.where(LEFT, "closed", "open")),
        (TABLE.churned, TABLE.joined.where(LEFT)),
        (TABLE.churned, TABLE.churned.where(np.arange(ROW_COUNT) % 12 > 0, "unknown")),
        (TABLE.churned, LEFT ^ (np.arange(ROW_COUNT) == 5)),
        (
            TABLE.churned,
            np.where(LEFT, np.resize(["price", "moved", "service"], ROW_COUNT), "None"),
        ),
        (TABLE.churned, LEFT * PRICE),
        (TABLE.churned, TABLE.churned.where(np.arange(ROW_COUNT) % 3 == 0)),
        (PRICE, PRICE),
        (PRICE, np.where(np.arange(ROW_COUNT) % 10, np.nan, PRICE / 100)),
        (PRICE, (PRICE / 1000).round(2)),
        (PRICE, np.log(PRICE)),
        (PRICE, pd.qcut(PRICE, 4, labels=["mid", "low", "top", "high"])),
        (PRICE, pd.cut(PRICE, [0, 40_000, 80_000, np.inf])),
        (PRICE, PRICE // 20_000),
        (PRICE, PRICE > 70_000),
    ],
)
def test_audit_target_copy_raises(target, copy):
    table = TABLE.assign(churned=target, leak=copy)
    with pytest.raises(UserError, match=r"'leak' is a copy.*dataset\.drop.*dataset\.keep"):
        load(table)
    assert "leak" in load(table, keep=["leak"]).schema.names
    assert "leak" not in load(table, drop=["leak, visits"]).schema.names


def get_leak_messages(dataset):
    return [note for note in get_messages(dataset) if "alone determines the target" in note]


@pytest.mark.parametrize(
    ("target", "column"),
    [
        (
            TABLE.churned,
            np.where(
                LEFT, np.resize(["quit", "lapsed"], ROW_COUNT), np.resize([*"abc"], ROW_COUNT)
            ),
        ),
        (pd.qcut(PRICE, 3, labels=["mid", "high", "low"]), PRICE),
        (PRICE, -np.sqrt(PRICE)),
        (
            PRICE[np.arange(ROW_COUNT) % 40],
            [f"school {number % 40}" for number in range(ROW_COUNT)],
        ),
    ],
)
def test_audit_determining_column_is_kept_and_reported(target, column):
    table = TABLE.assign(churned=target, determining=column)
    for rows in (table, table.sample(frac=1, random_state=0)):
        dataset = load(rows)
        assert "determining" in dataset.schema.names
        [note] = get_leak_messages(dataset)
        assert "'determining'" in note
        assert "dataset.drop" in note
    assert not get_leak_messages(load(table, keep=["determining"]))


@pytest.mark.parametrize(
    ("target", "column"),
    [
        (PRICE, PRICE + RNG.normal(0, PRICE.std() / 200, ROW_COUNT)),
        (PRICE + 1e6 * (np.arange(ROW_COUNT) % 3), np.resize([*"abc"], ROW_COUNT)),
        (PRICE, pd.qcut(PRICE * RNG.lognormal(0, 0.1, ROW_COUNT), 4, labels=[*"abcd"])),
        (TABLE.churned, LEFT + RNG.normal(0, 0.4, ROW_COUNT)),
        (np.arange(ROW_COUNT) % 60 == 0, np.resize([*"abcdefg"], ROW_COUNT)),
        (TABLE.churned, TABLE.churned.where(np.arange(ROW_COUNT) < 12)),
    ],
)
def test_audit_strong_predictor_is_not_reported(target, column):
    dataset = load(TABLE.assign(churned=target, close=column))
    assert "close" in dataset.schema.names
    assert not get_leak_messages(dataset)


def test_load_rows_without_target_are_dropped_and_counted():
    dataset = load(TABLE.assign(churned=TABLE.churned.where(np.arange(ROW_COUNT) >= 7)))
    assert len(dataset) == ROW_COUNT - 7
    assert any("7 rows with no target" in note for note in get_messages(dataset))


def test_test_file_does_not_change_training_rows(tmp_path):
    alone = load(TABLE)
    for labels in (["stayed"], ["away", "left", None]):
        test = customers(30, seed=5).assign(churned=np.resize(labels, 30), city="Lima")
        test.to_csv(tmp_path / "test.csv", index=False, sep=";", decimal=",")
        both = load(TABLE, test_path=str(tmp_path / "test.csv"))
        train = both.take(~both.in_test_file)
        np.testing.assert_array_equal(train.features.scalars, alone.features.scalars)
        np.testing.assert_array_equal(train.y, alone.y)
        assert (both.schema.columns, both.positive_class) == (alone.schema.columns, 0)
    assert both.schema.classes == ("left", "stayed", "away")
    assert both.in_test_file.sum() == 20


def test_test_file_other_boolean_spelling_matches_classes(tmp_path):
    train, path = TABLE.assign(churned=np.where(LEFT, "Yes", "No")), tmp_path / "test.csv"
    for yes, no in [("Y", "N"), ("TRUE", "FALSE"), (1, 0)]:
        TABLE.assign(churned=np.where(LEFT, yes, no), city="Lima").to_csv(path)
        both = load(train, test_path=str(path))
        np.testing.assert_array_equal(both.y[both.in_test_file], LEFT[both.rows[ROW_COUNT:] - 2])
    assert "In 300 test rows, 'city' has an unseen category." in get_messages(both)
    TABLE.to_csv(path)
    with pytest.raises(UserError, match="none of the training classes"):
        load(train, test_path=str(path))


@pytest.mark.parametrize(
    ("name", "shape", "n_classes"),
    [
        ("boston", (506, 12), 0),
        ("iris", (150, 4), 3),
        ("wine", (178, 13), 3),
        ("breast_cancer", (569, 30), 2),
        ("digits", (1797, 61), 10),
        ("diabetes", (442, 10), 0),
    ],
)
def test_builtin_table_has_expected_shape(name, shape, n_classes):
    dataset = load_dataset(DatasetSettings(builtin=name), SplitSettings())
    assert (dataset.features.scalars.shape, len(dataset.schema.classes)) == (shape, n_classes)
    assert not get_leak_messages(dataset)


def test_builtin_boston_with_keep_includes_b():
    dataset = load_dataset(DatasetSettings(builtin="boston", keep=["B"]), SplitSettings())
    assert "B" in dataset.schema.names
    assert dataset.y.mean() == pytest.approx(22.5328, abs=1e-4)


def test_audit_year_of_growing_target_is_kept():
    table = TABLE.assign(churned=np.sort(PRICE), year=2000 + np.arange(ROW_COUNT) // 12)
    assert "year" in load(table).schema.names


@pytest.mark.parametrize(
    ("name", "rows_per_value", "is_identifier"),
    [
        ("patient_id", 10, True),
        ("subject_no", 6, True),
        ("customer_id", 4, True),
        ("store_id", 4, False),
    ],
)
def test_audit_repeated_ids_of_individuals_are_identifiers(name, rows_per_value, is_identifier):
    ids = np.arange(ROW_COUNT) // rows_per_value
    for values in (ids, [f"K{number}" for number in ids]):
        dataset = load(TABLE.assign(**{name: values}))
        assert (name in dataset.identifiers, name in dataset.schema.names) == (
            is_identifier,
            not is_identifier,
        )
