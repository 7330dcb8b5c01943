import hashlib
import json
import pickle
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_lab.aggregation.params import AggregationParams
from knn_lab.exceptions import UserError
from knn_lab.metric_learning.params import TransformParams
from knn_lab.model.serialization import FORMAT_VERSION, read_model, save_model
from tests.data.tables import customers, load
from tests.model.models import assemble_model, fit_member, fit_model

pytestmark = pytest.mark.filterwarnings("ignore::knn_lab.model.checks.FlaggedRowsWarning")

# Saved by releases, with what they predicted. Never regenerate these; add new ones.
SAVED_MODELS = Path(__file__).with_name("saved_models")
RELEASE_RESULTS = Path(__file__).parents[1] / "compatibility" / "release_0_1_0"
TRAIN, NEW = load(customers().drop(columns="joined")), customers(20, seed=1)


def compute_exponential_weights(distances):
    return np.exp(-distances)


def append_zeros(directory, name, edit_metadata=lambda metadata: None):
    """Add a compressed array of 200 MB to a saved model, and renew its checksum."""
    with (
        zipfile.ZipFile(
            directory / "arrays.npz", "a", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as archive,
        archive.open(f"{name}.npy", "w") as file,
    ):
        np.lib.format.write_array(file, np.zeros(25_000_000))
    metadata = json.loads((directory / "model.json").read_bytes())
    del metadata["checksum"]
    edit_metadata(metadata)
    content = (
        json.dumps(metadata, sort_keys=True).encode() + (directory / "arrays.npz").read_bytes()
    )
    metadata["checksum"] = hashlib.sha256(content).hexdigest()
    (directory / "model.json").write_text(json.dumps(metadata))


@pytest.fixture
def get_peak_bytes():
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("directory", sorted(SAVED_MODELS.iterdir()), ids=lambda path: path.name)
def test_read_model_saved_by_a_release_predicts_the_same(directory):
    model, table = read_model(directory), pd.read_csv(directory / "predictions.csv")
    tolerance = 1e-7 if directory.name.startswith("v1") else 1e-4  # networks compute in float32
    if model.schema.classes:
        assert model.predict(table).tolist() == table.prediction.tolist()
        np.testing.assert_allclose(
            model.predict_proba(table), table.filter(like="proba_"), tolerance
        )
    else:
        actual = np.transpose([model.predict(table), *model.predict_interval(table)])
        np.testing.assert_allclose(actual, table.filter(like="prediction"), tolerance)


def test_format_1_missing_calibration_names_refit():
    table = pd.read_csv(RELEASE_RESULTS / "queries.csv", keep_default_na=False)
    with pytest.raises(UserError, match=r"only at level=0\.9.*refit"):
        read_model(RELEASE_RESULTS / "regression").predict_interval(table, level=0.8)
    with pytest.raises(UserError, match=r"no prediction sets.*refit"):
        read_model(RELEASE_RESULTS / "classification").predict_set(table)


def test_format_1_explain_reproduces_prediction():
    table = pd.read_csv(RELEASE_RESULTS / "queries.csv", keep_default_na=False)
    model = read_model(RELEASE_RESULTS / "regression")
    rows = model.explain(table)
    totals = (rows.weight * rows.target).groupby(rows["query"]).sum()
    np.testing.assert_allclose(totals, model.predict(table))


@pytest.mark.parametrize("name", ["regression", "classification", "radius", "centroid"])
def test_format_1_configuration_comes_from_result_files_or_model(name, tmp_path):
    best_params = json.loads((RELEASE_RESULTS / name / "metrics.json").read_bytes())["best_params"]
    configuration = read_model(RELEASE_RESULTS / name).configuration
    assert configuration.member_params == [best_params]
    assert "split" in configuration.settings and "path" not in configuration.settings["dataset"]

    alone = read_model(shutil.copytree(RELEASE_RESULTS / name / "model", tmp_path / "model"))
    [params] = alone.configuration.member_params
    for key in {"n_neighbors", "radius", "weights", "metric", "p"} & set(best_params):
        assert params[key] == best_params[key]
    assert alone.configuration.settings["model"] == configuration.settings["model"]


@pytest.mark.parametrize(
    "fields",
    [
        {"distance": {"p": np.inf}, "aggregation": AggregationParams(3, class_weight={0: 3.0})},
        {"aggregation": AggregationParams(np.int64(20), aggregation="local_linear", ridge=0.1)},
        {
            "distance": {"metric_params": {"w": np.arange(1.0, 10)}},
            "aggregation": AggregationParams(radius=3.0),
        },
        {"centroids": np.array([[0.5] * 9, [-0.5] * 9]), "aggregation": AggregationParams(1)},
    ],
)
def test_model_save_and_pickle_round_trip(fields, tmp_path):
    model = fit_model(TRAIN, **fields)
    save_model(model, tmp_path)
    for copy in (read_model(tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(NEW), model.predict_proba(NEW))
        np.testing.assert_array_equal(copy.kneighbors(NEW), model.kneighbors(NEW))
        assert copy.schema == model.schema
        assert copy.members[0].far_distance == model.members[0].far_distance


def test_model_with_text_vectors_ids_and_weights_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    frame = customers().assign(
        note=[f"ordered {index} crates of 苹果 for delivery" for index in range(59)] + [None],
        embedding=list(rng.normal(size=(60, 4)).astype(np.float32)),
        code=[f"C-{index:03}" for index in range(60)],
        importance=rng.uniform(1, 3, 60),
    )
    model = fit_model(load(frame, text=["note"], id="code", weight="importance"))
    save_model(model, tmp_path)
    pd.testing.assert_frame_equal(read_model(tmp_path).explain(frame), model.explain(frame))


def test_save_model_ensemble_stores_training_rows_once(tmp_path):
    train = load(customers(2000))
    members = [fit_member(train, TransformParams(scaling=name)) for name in ("standard", "minmax")]
    save_model(assemble_model(train, members, [0.5, 0.5]), tmp_path)
    with np.load(tmp_path / "data/arrays.npz") as arrays:
        assert sum(array.ndim == 2 and len(array) == 2000 for array in arrays.values()) == 1


def test_save_model_index_params_change_only_index_file(tmp_path):
    for leaf_size in (10, 20):
        save_model(
            fit_model(TRAIN, index_params={"leaf_size": leaf_size}), tmp_path / str(leaf_size)
        )
    for name in ("data/model.json", "data/arrays.npz"):
        assert (tmp_path / "10" / name).read_bytes() == (tmp_path / "20" / name).read_bytes()
    assert read_model(tmp_path / "10").members[0].index_params["leaf_size"] == 10
    (tmp_path / "10/data/index.json").unlink()
    assert read_model(tmp_path / "10").members[0].index_params == {}


def test_read_model_user_function_requires_trust(tmp_path):
    path = "tests.model.test_serialization.compute_exponential_weights"
    aggregation = AggregationParams(5, weights=compute_exponential_weights)
    members = [
        fit_member(TRAIN),
        fit_member(TRAIN, aggregation=aggregation, import_paths={"weights": path}),
    ]
    model = assemble_model(TRAIN, members, [0.5, 0.5])
    save_model(model, tmp_path)
    with pytest.raises(UserError, match=f"{path}.*trust=True"):
        read_model(tmp_path)
    trusted = read_model(tmp_path, trust=True)
    np.testing.assert_array_equal(trusted.predict_proba(NEW), model.predict_proba(NEW))


def test_read_model_and_predict_import_neither_sklearn_nor_optuna():
    script = (
        "import csv, sys; from knn_lab.model.serialization import read_model;"
        "row = next(csv.DictReader(open(sys.argv[1] + '/predictions.csv', encoding='utf-8')));"
        "read_model(sys.argv[1]).predict_all(row);"
        "print([name for name in ('sklearn', 'optuna', 'scipy.optimize') if name in sys.modules])"
    )
    command = [sys.executable, "-c", script, sorted(SAVED_MODELS.iterdir())[-1]]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_read_model_unused_array_costs_no_memory(tmp_path, get_peak_bytes):
    directory = shutil.copytree(SAVED_MODELS / "v1_regression", tmp_path / "model")
    append_zeros(directory / "data", "unused")
    tracemalloc.start()
    assert len(read_model(directory).members) == 1
    assert get_peak_bytes() < 50e6


def test_read_model_oversized_array_raises_without_reading_it(tmp_path, get_peak_bytes):
    save_model(fit_model(TRAIN), tmp_path)
    append_zeros(
        tmp_path / "data", "zeros", lambda metadata: metadata["training"].update(y="zeros")
    )
    tracemalloc.start()
    with pytest.raises(UserError, match=r"damaged.*'zeros' is compressed"):
        read_model(tmp_path)
    assert get_peak_bytes() < 50e6


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        (
            "model.json",
            lambda old: old.replace(b'version": 1', b'version": %d' % (FORMAT_VERSION + 1)),
            f"version {FORMAT_VERSION + 1}",
        ),
        ("model.json", lambda old: old.replace(b"stayed", b"strayed"), "damaged"),
        ("model.json", lambda old: old[:100], "damaged"),
        ("model.json", lambda old: b"[]", "damaged"),
        ("model.json", lambda old: b"[" * 1_000_000, "damaged"),
        ("model.json", None, "damaged"),
        ("arrays.npz", lambda old: old[:300] + bytes([old[300] ^ 1]) + old[301:], "damaged"),
        ("arrays.npz", lambda old: b"", "damaged"),
        ("arrays.npz", None, "damaged"),
    ],
)
def test_read_model_corrupt_or_newer_raises(name, corrupt, message, tmp_path):
    directory = shutil.copytree(SAVED_MODELS / "v1_classification", tmp_path / "mine")
    file = directory / "data" / name
    if corrupt:
        file.write_bytes(corrupt(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(UserError, match=f"mine.*{message}"):
        read_model(directory)


def test_read_model_empty_directory_raises(tmp_path):
    with pytest.raises(UserError, match="no knn-lab model"):
        read_model(tmp_path)
