import math
import sys

import cloudpickle
import pytest

from knn_lab.exceptions import UserError
from knn_lab.utils.imports import import_callable


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_scores.py").write_text("LIMIT = 3\ndef cost():\n    return LIMIT\n")
    (tmp_path / "broken.py").write_text("def cost(:\n")
    return tmp_path


@pytest.mark.parametrize("path", ["my_scores.cost", "my_scores:cost", "my_scores.py:cost"])
def test_import_callable_local_file_is_pickled_by_value(path, working_directory):
    search_path = list(sys.path)
    pickled = cloudpickle.dumps(import_callable(path))
    (working_directory / "my_scores.py").unlink()
    assert cloudpickle.loads(pickled)() == 3
    assert sys.path == search_path


def test_import_callable_installed_function_and_local_package_resolve(working_directory):
    (working_directory / "our_scores").mkdir()
    (working_directory / "our_scores" / "money.py").write_text("def gain():\n    return 7\n")
    assert import_callable("our_scores.money.gain")() == 7
    assert import_callable("math.hypot") is math.hypot


def test_import_callable_lazy_imports_resolve_beside_the_file(working_directory):
    (working_directory / "far").mkdir()
    (working_directory / "far" / "far_rates.py").write_text("RATE = 5\n")
    (working_directory / "far" / "mine.py").write_text(
        "lazy import not_installed\nlazy from far_rates import RATE\ncost = lambda: RATE\n"
    )
    assert import_callable("far/mine.py:cost")() == 5


def test_pickle_function_with_unresolved_lazy_import_round_trips():
    notebook = {"__name__": "__main__"}
    exec("lazy from math import hypot\ncost = lambda: hypot(3, 4)", notebook)
    assert cloudpickle.loads(cloudpickle.dumps(notebook["cost"]))() == 5


def test_import_callable_edited_file_is_reloaded(working_directory):
    import_callable("my_scores.cost")
    (working_directory / "my_scores.py").write_text("def cost():\n    return 4\n")
    assert import_callable("my_scores.cost")() == 4


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("cost", "not an import path"),
        ("my_scores.py", "not an import path"),
        ("my_scores.cots", "Did you mean 'cost'"),
        ("my_scores.LIMIT", "must be a function"),
        ("missing.py:cost", "FileNotFoundError"),
        ("missing.cost", "No module named 'missing'"),
        ("broken.cost", "SyntaxError"),
    ],
)
def test_import_callable_invalid_path_raises(path, message):
    with pytest.raises(UserError, match=message):
        import_callable(path)
