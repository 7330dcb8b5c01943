import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from knn_lab.config.dataset import DatasetSettings
from knn_lab.config.split import SplitSettings
from knn_lab.data.load import load_arrays, load_dataset
from knn_lab.exceptions import UserError
from tests.data.tables import INPUTS, customers, get_column, load

TABLE = customers()
CLEAN = load(TABLE)
SETTINGS = DatasetSettings(target="churned")
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 3)), RNG.normal(size=30)


def load_with_test_file(train, test, directory, **options):
    test.to_csv(directory / "test.csv", index=False)
    return load(train, test_path=str(directory / "test.csv"), **options)


def test_id_column_is_kept_as_written_and_is_no_feature(tmp_path):
    ids = np.array([f"{number:04}" for number in range(60)], object)
    TABLE.assign(lot=ids).to_csv(tmp_path / "t.csv", index=False)
    dataset = load_with_test_file(tmp_path / "t.csv", customers(9, 1), tmp_path, id="LOT")
    assert (dataset.schema.columns, dataset.schema.id_column) == (CLEAN.schema.columns, "lot")
    assert dataset.ids.tolist() == [*ids[dataset.positions[:60]], *[""] * 9]
    with pytest.raises(UserError, match=r"both dataset\.id and dataset\.keep"):
        load(tmp_path / "t.csv", id="lot", keep=["lot"])


def test_weight_column_is_no_feature_and_zero_drops_row():
    weights = np.arange(60) % 4 / 2
    table = TABLE.assign(w=weights, churned=TABLE.churned.where(weights > 0, "excluded"))
    dataset = load(table, weight="w")
    np.testing.assert_array_equal(dataset.weights, weights[dataset.rows])
    assert (len(dataset), dataset.schema.classes) == (45, ("left", "stayed"))
    assert dataset.schema.names == CLEAN.schema.names
    assert dataset.content_hash != load(table.assign(w=weights**2), weight="w").content_hash


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "negative"), ([1, None], "missing"), ([0, 0], "zero"), (["a", "b"], "numbers")],
)
def test_weight_column_with_invalid_values_raises(weights, message):
    with pytest.raises(UserError, match=rf"dataset\.weight.*{message}"):
        load(TABLE.assign(w=weights * 30), weight="w")


def test_repeated_patients_input_offers_identifier():
    dataset = load(INPUTS / "repeated_patients.csv", "y")
    patients = pd.read_csv(INPUTS / "repeated_patients.csv").patient_id[dataset.positions]
    np.testing.assert_array_equal(
        dataset.identifiers["patient_id"], pd.factorize(patients, sort=True)[0]
    )


def test_identifiers_include_dropped_and_id_columns_that_repeat():
    repeating = [None, *np.arange(59) // 2]
    table = TABLE.assign(order_id=repeating, lot=repeating, row_id=np.arange(60))
    dataset = load(table, id="lot", drop=["order_id", "city"])
    assert list(dataset.identifiers) == ["lot", "order_id"]
    assert dataset.identifiers["lot"][dataset.rows == 0] == -1


def test_infer_split_result_equals_explicit_split():
    split = SplitSettings(group="city", time="joined")
    inferred = load_dataset(SETTINGS, SplitSettings(), frame=TABLE, infer_split=lambda *_: split)
    assert inferred.content_hash == load(TABLE, split=split).content_hash != CLEAN.content_hash
    assert inferred.groups[inferred.rows == 3] == -1


def test_split_columns_named_none_are_unset():
    assert (
        load(TABLE, split=SplitSettings(group="none", time="none")).content_hash
        == CLEAN.content_hash
    )


def test_template_fixes_columns_and_types():
    new = customers(seed=1).assign(visits=np.arange(60), member=True, city=[1, 2] * 30, extra=1.5)
    dataset = load_dataset(SETTINGS, SplitSettings(), frame=new, template=CLEAN.schema)
    assert [(c.name, c.type) for c in dataset.schema.columns] == [
        (c.name, c.type) for c in CLEAN.schema.columns
    ]
    assert get_column(dataset, "city").categories == ("1", "2")
    with pytest.raises(UserError, match="no column 'city'"):
        load_dataset(
            SETTINGS, SplitSettings(), frame=new.drop(columns="city"), template=CLEAN.schema
        )


@pytest.mark.parametrize("test", [TABLE, TABLE[::-1], TABLE[10:20]])
def test_test_file_of_training_rows_raises(test, tmp_path):
    with pytest.raises(UserError, match="also a training row"):
        load_with_test_file(TABLE, test, tmp_path)


def test_test_file_of_naturally_repeating_rows_is_accepted(tmp_path):
    train, test = (customers(n, seed)[["member", "churned"]] for n, seed in ((200, 0), (50, 1)))
    assert load_with_test_file(train, test, tmp_path).in_test_file.sum() == 50
    with pytest.raises(UserError, match="also a training row"):
        load_with_test_file(train, train, tmp_path)


def test_test_file_with_rescaled_column_raises_unless_kept(tmp_path):
    test = customers(30, 1).eval("weight = weight * 1000")
    with pytest.raises(UserError, match=r"'weight'.*another scale.*dataset\.keep"):
        load_with_test_file(TABLE, test, tmp_path)
    assert len(load_with_test_file(TABLE, test, tmp_path, keep=["weight"])) == 90


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.csr_array, pd.DataFrame])
def test_load_arrays_aligns_inputs_by_position(convert):
    groups, weights = np.arange(30) // 3, np.arange(30) + 1.0
    y = pd.Series(Y, index=np.arange(30)[::-1])
    dataset = load_arrays(convert(X), y, task="regression", groups=groups, weights=weights)
    order = np.argsort(dataset.positions)
    for actual, expected in (
        (dataset.features.scalars, X),
        (dataset.y, Y),
        (dataset.groups, groups),
        (dataset.weights, weights),
    ):
        np.testing.assert_array_equal(actual[order], expected)
    assert len(dataset.schema.input_names) == 3
    np.testing.assert_array_equal(dataset.schema.encode(convert(X)).scalars, X)


def test_load_arrays_given_task_and_colliding_name_are_respected():
    frame = pd.DataFrame(X, columns=["y", "groups", "z"])
    y = np.resize([1, 2, 3, -999], 30)
    dataset = load_arrays(frame, y, task="regression", groups=np.arange(30) % 5)
    assert (dataset.schema.names, dataset.y.min()) == (["groups", "y", "z"], -999)
    assert list(frame.columns) == ["y", "groups", "z"]


@pytest.mark.parametrize(
    ("features", "y", "message"),
    [(X[:, 0], Y, "reshape"), (X, Y[1:], "30 rows, but y has 29"), (X, X, "one is supported")],
)
def test_load_arrays_wrong_shape_raises(features, y, message):
    with pytest.raises(UserError, match=message):
        load_arrays(features, y)


def test_test_file_without_group_column_has_missing_groups(tmp_path):
    test, split = customers(9, 1).drop(columns="visits"), SplitSettings(group="visits")
    dataset = load_with_test_file(TABLE, test, tmp_path, split=split)
    np.testing.assert_array_equal(dataset.groups == -1, dataset.in_test_file)


def test_load_arrays_one_class_with_positive_weight_raises():
    y = np.arange(30) % 2
    with pytest.raises(UserError, match="only one class"):
        load_arrays(X, y, task="classification", weights=y)
