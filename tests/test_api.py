import warnings

import numpy as np
import pandas as pd
import pytest

from knn_lab import UserError, load_model, tune

QUICK = ["search_space=classic", "study=quick", "tracking=none", "baselines=false", "report=false"]
TARGET = "${side}, a=b"


@pytest.fixture
def frame(working_directory):
    points = np.random.default_rng(0).normal(size=(120, 2))
    table = pd.DataFrame(points, columns=["体重 [kg]", "x"])
    return table.assign(**{TARGET: np.where(points.sum(axis=1) > 0, "01", "None")})


def test_tune_twice_and_load_model(frame):
    original = frame.copy()
    first = tune(frame, target=TARGET, overrides=QUICK, scorer="accuracy")
    assert first.metrics["scorer"] == "accuracy"
    assert first.test_score > 0.8
    assert first.candidates["selected"].sum() == 1
    loaded = load_model(str(first.result_dir))
    assert set(loaded.predict(frame)) == {"01", "None"}
    assert list(loaded.predict(frame)) == list(first.model.predict(frame))

    def closeness(y_true, y_pred):
        return -np.abs(y_true - y_pred).max()

    second = tune(frame, "x", ["experiment=boston", *QUICK], scorer=closeness)
    assert (second.metrics["task"], second.metrics["scorer"]) == ("regression", "closeness")
    assert second.metrics["n_train"] + second.metrics["n_test"] == len(frame)
    assert second.result_dir != first.result_dir
    pd.testing.assert_frame_equal(frame, original)


def test_tune_dict_overrides_equal_list(frame):
    overrides = dict(override.split("=") for override in QUICK) | {"report": False}
    from_dict = tune(frame, TARGET, overrides | {"search_space.p": [1, 2]}, scorer="f1_macro")
    from_list = tune(frame, TARGET, [*QUICK, "search_space.p=[1,2]", "scorer=f1_macro"])
    assert from_dict.result_dir == from_list.result_dir
    assert from_dict.metrics == from_list.metrics


def test_tune_takes_arrays(frame):
    X, y = frame.iloc[:, :2].to_numpy(), frame[TARGET].to_numpy()
    assert tune(X, y, QUICK).model.score(X, y) > 0.9


def test_notebook_html_escapes_user_text(frame):
    markup = "<img src=x onerror=alert(1)>"
    frame[markup] = 1  # a constant column, which a note names
    frame[TARGET] = frame[TARGET].replace({"01": "<script>", "None": "<b>"})
    result = tune(frame, TARGET, [*QUICK, "refit=all"])
    html = result._repr_html_()
    assert f"{result.test_score:.4f}" in html
    assert "refit=all" in result.cautions[-1] and "refit=all" in html
    assert "&lt;img src=x" in html
    assert "<img" not in html and "<script" not in html


def test_tune_does_not_silence_user_warnings(frame):
    def noisy_scorer(y_true, y_pred):
        warnings.warn("from the user's scorer", RuntimeWarning, stacklevel=1)
        return np.mean(y_true == y_pred)

    with pytest.warns(RuntimeWarning, match="from the user's scorer"):
        tune(frame, TARGET, [*QUICK, "search_space.n_neighbors=3"], scorer=noisy_scorer)


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda frame: (frame.to_numpy(), "x"), "DataFrame, not ndarray"),
        (lambda frame: (frame, ["x", TARGET]), "One target is supported"),
        (lambda frame: (frame, "x", ["dataset.path=other.csv"]), "no other table"),
        (lambda frame: (frame, "x", {"dataset": {"path": "other.csv"}}), "no other table"),
        (lambda frame: (frame, "x", "sead=1"), "Did you mean 'seed'"),
    ],
)
def test_tune_invalid_argument_raises(frame, make_arguments, message):
    with pytest.raises(UserError, match=message):
        tune(*make_arguments(frame))
