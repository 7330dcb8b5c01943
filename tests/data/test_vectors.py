import numpy as np
import pandas as pd
import pytest

from knn_lab.data.load import load_arrays
from knn_lab.exceptions import UserError
from tests.data.tables import INPUTS, load

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(30, 20)).astype(np.float32)
Y = RNG.normal(size=30)
FRAME = pd.DataFrame({"X": list(MATRIX), "y": Y})


def assert_holds_matrix(dataset, expected=MATRIX):
    [vectors] = dataset.features.vectors
    np.testing.assert_array_equal(vectors[np.argsort(dataset.rows)], expected, strict=True)


def test_embeddings_input_is_vector_column():
    dataset = load(INPUTS / "embeddings.parquet", "y")
    assert dataset.schema.format_type_counts() == "1 number, 1 vector"
    assert_holds_matrix(dataset, np.stack(pd.read_parquet(INPUTS / "embeddings.parquet").embedding))


def test_vectors_from_every_source_are_equal_float32(tmp_path):
    lists = FRAME.assign(X=MATRIX.tolist())
    FRAME.to_parquet(tmp_path / "t.parquet")
    lists.to_json(tmp_path / "t.jsonl", orient="records", lines=True, double_precision=15)
    lists.to_csv(tmp_path / "lists.csv", index=False)
    with np.printoptions(precision=12):
        FRAME.to_csv(tmp_path / "arrays.csv", index=False)
    np.savez(tmp_path / "t.npz", X=MATRIX, y=Y, classes=["a", "b"])
    schema = load(FRAME, "y").schema
    for source in (FRAME, lists, FRAME.assign(X=MATRIX.astype(str).tolist()), *tmp_path.iterdir()):
        assert_holds_matrix(load(source, "y"))
    for path in tmp_path.iterdir():
        [(_, blocks)] = schema.encode_file(path)
        np.testing.assert_array_equal(blocks.vectors[0], MATRIX)


def test_npy_with_label_file_is_vector_column(tmp_path):
    np.save(tmp_path / "X.npy", MATRIX)
    np.save(tmp_path / "y.npy", Y)
    dataset = load(tmp_path / "X.npy", str(tmp_path / "y.npy"))
    assert_holds_matrix(dataset)
    [(_, blocks)] = dataset.schema.encode_file(tmp_path / "X.npy")
    np.testing.assert_array_equal(blocks.vectors[0], MATRIX)
    with pytest.raises(UserError, match=r"no column 'y'.*labels\.npy"):
        load(tmp_path / "X.npy", "y")
    with pytest.raises(UserError, match="labels of the training rows"):
        load(tmp_path / "X.npy", str(tmp_path / "y.npy"), test_path=str(tmp_path / "X.npy"))


def test_numpy_files_with_mixed_scales_are_scalar_columns(tmp_path):
    matrix = MATRIX[:, :3] * [1, 100, 10_000]
    np.savez(tmp_path / "t.npz", X=matrix, y=Y)
    np.save(tmp_path / "t.npy", np.column_stack([matrix, Y]))
    np.save(tmp_path / "new.npy", matrix[:1])
    for dataset in (load(tmp_path / "t.npz", "y"), load(tmp_path / "t.npy", "column_4")):
        np.testing.assert_array_equal(dataset.features.scalars, matrix[dataset.rows])
        [(_, blocks)] = dataset.schema.encode_file(tmp_path / "new.npy")
        np.testing.assert_array_equal(blocks.scalars, matrix[:1])


def test_load_arrays_embeddings_are_one_vector_column():
    dataset = load_arrays(MATRIX, Y)
    assert_holds_matrix(dataset)
    for new in (MATRIX[:2], MATRIX[:2].tolist(), FRAME[:2], [{"X": row} for row in MATRIX[:2]]):
        np.testing.assert_array_equal(dataset.schema.encode(new).vectors[0], MATRIX[:2])
    np.testing.assert_array_equal(dataset.schema.encode({"X": MATRIX[0]}).vectors[0], MATRIX[:1])
    for table in (MATRIX.astype(np.float64), MATRIX * np.geomspace(1, 1000, 20, dtype=np.float32)):
        assert load_arrays(table, Y).schema.format_type_counts() == "20 numbers"


@pytest.mark.parametrize("missing", [None, [], [np.nan] * 20])
def test_vectors_missing_cell_is_row_of_nan(missing):
    expected = np.vstack([np.full((1, 20), np.nan, np.float32), MATRIX[1:]])
    assert_holds_matrix(load(FRAME.assign(X=[missing, *MATRIX[1:].tolist()]), "y"), expected)


@pytest.mark.parametrize("invalid", [[1.0] * 19, [np.inf] * 20, [np.nan] + [1.0] * 19, "none yet"])
def test_vectors_invalid_cell_error_names_row(invalid):
    with pytest.raises(UserError, match="lists of 20 finite numbers, but not in row 29"):
        load(FRAME.assign(X=[*MATRIX[1:].tolist(), invalid]), "y")


def test_vectors_truncated_in_csv_raises(tmp_path):
    with np.printoptions(threshold=10):
        FRAME.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(UserError, match="finite numbers, but not in row 2"):
        load(tmp_path / "t.csv", "y")


def test_vectors_row_order_does_not_change_content_hash():
    assert load(FRAME[::-1], "y").content_hash == load(FRAME, "y").content_hash
    assert (
        load(FRAME.assign(X=list(MATRIX[:, ::-1])), "y").content_hash
        != load(FRAME, "y").content_hash
    )


def test_encode_array_of_images_flattens_each_as_training_file_does(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 4, 5), np.uint8)
    np.savez(tmp_path / "t.npz", X=images, y=np.arange(30) % 2)
    dataset = load(tmp_path / "t.npz", "y")
    np.testing.assert_array_equal(dataset.schema.encode(images).vectors[0], images.reshape(30, 20))
