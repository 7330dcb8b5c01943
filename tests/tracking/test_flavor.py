"""Real results, tuned in one process as in a notebook, as MLflow loads and serves them."""

import json
import os
from contextlib import chdir
from urllib.error import HTTPError
from urllib.request import Request

import mlflow
import numpy as np
import pandas as pd
import pytest

from knn_lab import UserError, load_model, tune
from knn_lab.cli.main import execute
from tests.servers import DIRECT, MlflowService
from tests.tracking.fixtures import SMALL_RUN, read_store

pytestmark = pytest.mark.filterwarnings("ignore::knn_lab.model.checks.FlaggedRowsWarning")


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    size = rng.normal(size=120)
    plan = rng.choice(["01", "02", "None"], 120)
    return pd.DataFrame(
        {
            "size (m²)": np.where(rng.random(120) < 0.1, np.nan, 80 + 10 * size),
            "rooms": rng.integers(1, 6, 120),
            "plan": pd.Categorical(plan),
            "sold": np.where((size > 0) ^ (plan == "None"), "01", "no"),
            "price": size + rng.normal(size=120),
        }
    )


@pytest.fixture(scope="module")
def project(frame, tmp_path_factory):
    """A directory with a store, and the results "sold" and "price" of those targets."""
    directory = tmp_path_factory.mktemp("notebook")
    with chdir(directory):
        for target, other in (("sold", "price"), ("price", "sold")):
            overrides = ["name=homes", f"tracking.register={target}", f"output_dir={target}"]
            tune(frame.drop(columns=other), target, [*SMALL_RUN, *overrides])
    assert "MLFLOW_TRACKING_URI" not in os.environ
    return directory


def load_pyfunc(result_directory):
    return mlflow.pyfunc.load_model(str(result_directory / "model"))


def test_each_tune_call_logs_parent_and_trials(project):
    contents = read_store(project, "homes")
    assert contents.statuses == {"FINISHED"}
    assert [len(contents.list_trials(parent)) for parent in contents.parents] == [3, 3]
    for run in contents.parents + contents.children:
        assert run.data.params.keys() >= {"n_neighbors", "weights", "algorithm", "leaf_size"}


def test_pyfunc_outputs_match_load_model(project, frame, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project}/mlflow.db")
    classifier, regressor = load_model(project / "sold"), load_model(project / "price")
    served = mlflow.pyfunc.load_model("models:/sold/1")
    assert served.metadata.get_input_schema().input_names() == classifier.schema.names
    assert list(served.predict(frame)) == list(classifier.predict(frame))
    probabilities = served.predict(frame, {"output": "probabilities"})
    assert list(probabilities.columns) == ["01", "no"]
    np.testing.assert_array_equal(probabilities, classifier.predict_proba(frame))
    sets = served.predict(frame, {"output": "set", "level": 0.99})
    np.testing.assert_array_equal(sets, classifier.predict_set(frame, 0.99))
    interval = load_pyfunc(project / "price").predict(frame, {"output": "interval", "level": 0.5})
    np.testing.assert_array_equal(interval.T, regressor.predict_interval(frame, 0.5))


@pytest.mark.parametrize("target", ["sold", "price"])
def test_pyfunc_output_all_matches_predict_command(project, frame, target):
    queries = frame[["size (m²)", "rooms", "plan"]].astype({"plan": str}).head(8)
    queries.loc[0, "plan"] = "unseen"
    queries.to_parquet("queries.parquet")
    command = ["predict", str(project / target), "queries.parquet", "-o", "out.parquet"]
    assert execute([*command, "--neighbors", "2"]) == 0
    expected = pd.read_parquet("out.parquet").drop(columns=queries.columns)
    actual = load_pyfunc(project / target).predict(queries, {"output": "all", "n_neighbors": 2})
    assert "unseen category in plan" in actual["flags"][0]
    assert actual.to_json() == expected.to_json()


def test_pyfunc_refuses_rescaled_column_unless_allowed(project, frame):
    served = load_pyfunc(project / "price")
    rescaled = frame.assign(**{"size (m²)": frame["size (m²)"] * 1000})
    for output in ("prediction", "interval", "all"):
        with pytest.raises(UserError, match=r"size \(m²\).*allow_scale_change"):
            served.predict(rescaled, {"output": output})
        assert len(served.predict(rescaled, {"output": output, "allow_scale_change": True})) == 120


@pytest.mark.parametrize("labels", [[0, 1, 2], [" a", "b ", "c"], None])
def test_pyfunc_accepts_training_data_with_normalized_labels(labels):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = X[:, 0] + X[:, 1]
    overrides = [*SMALL_RUN, "search_space=classic", "tracking=none"]
    if labels is None:
        result = tune(X, y, overrides)
    else:
        X = pd.DataFrame(X, columns=labels)
        result = tune(X.assign(y=y), "y", overrides)
    expected = load_model(result.result_dir).predict(X)
    np.testing.assert_array_equal(load_pyfunc(result.result_dir).predict(X), expected)


def test_pyfunc_accepts_training_data_with_date_index():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "y"])
    frame.index = pd.date_range("2024", periods=60, name="day")
    result = tune(frame, "y", [*SMALL_RUN, "search_space=classic", "tracking=none"])
    assert result.model.schema.names == ["a", "day"]
    expected = result.model.predict(frame.reset_index())
    np.testing.assert_array_equal(load_pyfunc(result.result_dir).predict(frame), expected)


def test_server_matches_load_model_and_explains_refusals(project, frame, tmp_path):
    def post_json(rows, **params):
        records = json.loads(rows.to_json(orient="records", double_precision=15))
        return post(
            json.dumps({"dataframe_records": records, "params": params}), "application/json"
        )

    def post(body, content_type):
        headers = {"Content-Type": content_type}
        response = DIRECT.open(Request(f"{server.url}/invocations", body.encode(), headers))
        return json.load(response, parse_constant=pytest.fail)["predictions"]

    expected = load_model(project / "sold").predict(frame)
    arguments = ["models", "serve", "-m", project / "sold" / "model", "--env-manager", "local"]
    with MlflowService(*arguments, cwd=tmp_path) as server:
        assert post_json(frame) == list(expected)
        # MLflow parses the CSV cell "None" as a missing value, and "01" as 1.
        assert post(frame.to_csv(index=False), "text/csv") == list(expected)
        rows = post_json(frame, output="all")
        assert [row["prediction"] for row in rows] == list(expected)
        assert None in {row["flags"] for row in rows}
        with pytest.raises(HTTPError) as refusal:
            post_json(frame.assign(rooms=frame["rooms"] * 1000))
        assert refusal.value.code == 400
        assert "allow_scale_change" in json.load(refusal.value)["message"]
