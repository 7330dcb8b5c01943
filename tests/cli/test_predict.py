import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_lab import UserError, load_model
from knn_lab.aggregation.params import AggregationParams
from knn_lab.cli.main import execute
from knn_lab.data.io import delimited
from knn_lab.model.serialization import read_model, save_model
from tests.data.tables import customers, load
from tests.model.models import assemble_model, fit_member, fit_model, tune_in_directory
from tests.support import run_command

TRAIN = customers(300).replace({"churned": {"left": "01", "stayed": "None"}})
NEW = customers(40, seed=1).drop(columns="churned")
GERMAN = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y"}


@pytest.fixture
def predict(tmp_path, monkeypatch, capsys):
    """Runs the command on a frame or a text. Returns the output (None on failure) and messages."""
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    save_model(fit_model(load("train.csv")), tmp_path / "result" / "model")

    def run(new, *options):
        text = new if isinstance(new, str) else new.to_csv(index=False)
        (tmp_path / "new.csv").write_text(text, encoding="utf-8")
        code = execute(["predict", "result", "new.csv", "-o", "out.csv", *options])
        messages = "".join(capsys.readouterr())
        assert code in (0, 2), messages
        return None if code else pd.read_csv("out.csv", dtype=str, keep_default_na=False), messages

    return run


def test_command_matches_model(predict, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 300)
    new = NEW.iloc[:, ::-1].assign(ref=[f"00{row}" for row in range(40)])
    output, messages = predict(new.rename(columns=str.upper))
    model = read_model("result")
    assert output.columns.tolist() == [
        *map(str.upper, new.columns),
        *("prediction", "proba_01", "proba_None", "flags"),
    ]
    assert output.REF.tolist() == new.ref.tolist()
    assert set(output.prediction) == {"01", "None"}
    assert "Flagged" not in messages
    records = json.loads(new.to_json(orient="records", date_format="iso"))
    for frame in (new, records, pd.read_csv("new.csv")):
        assert model.predict(frame).tolist() == output.prediction.tolist()
        written = output[["proba_01", "proba_None"]].map(float)
        np.testing.assert_array_equal(model.predict_proba(frame), written)
    assert [model.predict(record)[0] for record in records] == output.prediction.tolist()


def test_subprocess_writes_parquet(predict, tmp_path):
    output, _ = predict(NEW)
    NEW.to_parquet("new.parquet")
    process = run_command("predict", "result", "new.parquet", "-o", "out.parquet", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    written = pd.read_parquet("out.parquet")
    assert written.prediction.tolist() == output.prediction.tolist()
    assert written.visits.tolist() == NEW.visits.tolist()


def test_neighbors_have_file_row_numbers(predict):
    output, _ = predict(TRAIN[:20], "--neighbors", "2")
    assert output.neighbor_1_row.tolist() == [str(row + 2) for row in range(20)]
    assert set(output.neighbor_1_distance) == {"0"}
    assert (
        output.neighbor_2_label.tolist()
        == TRAIN.churned[output.neighbor_2_row.map(int) - 2].tolist()
    )
    assert "neighbor_5_row" in predict(NEW, "--neighbors")[0]


def test_regression_adds_interval(predict, tmp_path):
    model = fit_model(load(TRAIN, "weight"))
    save_model(model, tmp_path / "result" / "model")
    output, _ = predict(TRAIN[4:30])
    np.testing.assert_allclose(output.prediction.map(float), TRAIN.weight[4:30])
    np.testing.assert_allclose(output.prediction_high.map(float), TRAIN.weight[4:30] + 1)


def test_doubtful_rows_are_flagged_and_summarized(predict):
    new = NEW.copy()
    new.loc[[1, 2], "city"] = "Lima"
    new.loc[5, "weight"] = 7000
    output, messages = predict(new)
    assert output.index[output["flags"] != ""].tolist() == [1, 2, 5]
    assert "training range of weight; far from all training rows" in output["flags"][5]
    assert "2 rows: unseen category in city (rows 3, 4)" in messages


def test_row_without_neighbors_is_flagged(predict, tmp_path):
    save_model(
        fit_model(load(TRAIN), aggregation=AggregationParams(radius=1e-3)),
        tmp_path / "result" / "model",
    )
    assert predict(NEW[:1])[0]["flags"][0].startswith("no neighbour")


def test_rescaled_column_exits_2_and_keeps_output(predict, tmp_path):
    predict(NEW)
    before = (tmp_path / "out.csv").read_bytes(), sorted(tmp_path.iterdir())
    grams = NEW.assign(weight=NEW.weight * 1000)
    output, messages = predict(grams)
    assert output is None
    assert "'weight'" in messages and "--allow-scale-change" in messages
    assert ((tmp_path / "out.csv").read_bytes(), sorted(tmp_path.iterdir())) == before
    assert len(predict(grams, "--allow-scale-change")[0]) == 40
    with pytest.raises(UserError, match="another scale"):
        load_model("result").predict(grams)
    with pytest.warns(UserWarning, match="another scale"):
        load_model("result", allow_scale_change=True).predict(grams)


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (NEW.drop(columns="visits"), [], "no column 'visits'"),
        (NEW.assign(visits="many"), [], "row 2 ('many')"),
        (NEW.assign(weight="70 lb"), [], "row 2 ('70 lb')"),
        (NEW[:1].assign(joined="01/02/2024"), [], "--date-order dmy"),
        (NEW[:0], [], "no rows"),
        (NEW, ["-o", "new.csv"], "would replace the input"),
        (NEW, ["-o", "out.xlsx"], ".csv, .tsv or .parquet"),
        (NEW, ["--neighbors", "301"], "from 1 to 300"),
    ],
)
def test_invalid_input_writes_nothing(new, options, message, predict, tmp_path):
    output, messages = predict(new, *options)
    assert output is None
    assert message in messages
    assert not list(tmp_path.glob("out.*"))


def test_single_row_uses_training_format(predict, tmp_path):
    TRAIN.to_csv("train.csv", index=False, encoding="cp1252", **GERMAN)
    save_model(fit_model(load("train.csv")), tmp_path / "result" / "model")
    row = NEW[:1].assign(joined=pd.Timestamp("2024-02-11"), weight=71, balance=1234)
    expected, _ = predict(row, "--neighbors")
    output, _ = predict(row.assign(balance="1.234").to_csv(index=False, **GERMAN), "--neighbors")
    assert output.neighbor_1_distance[0] == expected.neighbor_1_distance[0]


def test_format_contradicted_by_later_chunk_exits_2(predict, tmp_path, monkeypatch):
    TRAIN.to_csv("train.csv", index=False, **GERMAN)
    save_model(fit_model(load("train.csv")), tmp_path / "result" / "model")
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 300)
    new = NEW.assign(joined=["01/02/2024"] * 39 + ["01/31/2024"])
    assert "row 41 ('01/31/2024') is unlike the rows above" in predict(new)[1]
    assert len(predict(new, "--date-order", "mdy")[0]) == 40


def test_totals_row_is_skipped(predict):
    output, messages = predict(NEW.to_csv(index=False) + f"Total,{NEW.weight.sum()},,,,\n")
    assert len(output) == 40
    assert "row 42: totals" in messages


def test_input_text_is_escaped_and_colliding_column_renamed(predict):
    output, _ = predict(NEW.assign(prediction="=cmd()"))
    assert set(output.input_prediction) == {"'=cmd()"}


def test_default_output_name_keeps_dotted_stem(predict, tmp_path):
    for name in ("new.2024.01.csv", "new.2024.02.csv.gz"):
        NEW.to_csv(name, index=False)
        assert execute(["predict", "result", name]) == 0
    written = {path.name for path in tmp_path.glob("*_predictions.csv")}
    assert written == {"new.2024.01_predictions.csv", "new.2024.02_predictions.csv"}


def test_neighbor_weights_reproduce_prediction(predict, tmp_path):
    train = TRAIN.drop(3).assign(ref=[f"00{row}" for row in range(299)])
    dataset = load(train, "weight", id="ref")
    members = [fit_member(dataset, aggregation=AggregationParams(k)) for k in (3, 8)]
    save_model(assemble_model(dataset, members, [0.6, 0.4]), tmp_path / "result" / "model")
    queries = customers(10, seed=2).dropna()
    assert predict(queries, "--neighbors")[0].neighbor_1_id.isin(train.ref).all()
    output = pd.read_csv("out.csv")
    weights, targets = (output.filter(regex=rf"\d_{name}$") for name in ("weight", "label"))
    np.testing.assert_allclose(np.nansum(weights.values * targets.values, 1), output.prediction)
    assert (output.unlisted_weight == 0).all()
    predict(queries, "--neighbors", "3")
    np.testing.assert_allclose(pd.read_csv("out.csv").unlisted_weight, 0.4 * 5 / 8)


def test_prediction_sets_match_model_at_level(predict, tmp_path):
    result = tune_in_directory(tmp_path, TRAIN.rename(columns={"churned": "y"}))
    save_model(result.saved_model, tmp_path / "result" / "model")
    sets = result.model.predict_set(NEW, level=0.99)
    expected = [" | ".join(result.model.classes_[mask]) for mask in sets]
    assert "01 | None" in expected
    assert predict(NEW, "--level", "0.99")[0].prediction_set.tolist() == expected


@pytest.mark.parametrize("name", ["train.csv", "train.parquet", "notes.txt", "reviewed.csv"])
def test_output_does_not_replace_other_file(predict, name):
    TRAIN.to_parquet("train.parquet")
    Path("notes.txt").write_bytes(b"\xff prediction, flags")
    predict(NEW)[0].assign(verdict="agreed").to_csv("reviewed.csv", index=False)
    content = Path(name).read_bytes()
    assert "--overwrite" in predict(NEW, "-o", name)[1]
    assert Path(name).read_bytes() == content
    predict(NEW, "-o", name, "--overwrite")
    assert Path(name).read_bytes() != content


@pytest.mark.parametrize("name", ["earlier.csv", "earlier.tsv", "earlier.parquet"])
def test_output_replaces_earlier_predictions(predict, name):
    predict(NEW)
    assert predict(NEW, "-o", name, "--neighbors")[0] is not None
    assert "Wrote 5 predictions" in predict(NEW[:5], "-o", name)[1]


def test_default_output_replaces_nothing(predict):
    predict(NEW)
    assert execute(["predict", "result", "new.csv"]) == 0
    assert execute(["predict", "result", "new.csv"]) == 2
    assert execute(["predict", "result", "new.csv", "--overwrite"]) == 0
