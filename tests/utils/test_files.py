import csv

import numpy as np
import pandas as pd
import pytest

from knn_lab.exceptions import UserError
from knn_lab.utils.files import atomic_write, write_csv


def test_atomic_write_on_error_keeps_old_file_only(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    with pytest.raises(UserError, match="directory"), atomic_write(tmp_path):
        pass


def test_write_csv_escapes_formulas(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "-E1"]
    harmless = ["-1.5", "-1,5", "-", "1e-5", 'say "a,b"', "two\nlines", "a;=1"]
    write_csv(pd.DataFrame({"=name": formulas + harmless, "n": -1}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == [f"'{text}" for text in ["=name", *formulas]] + harmless


def test_write_csv_preserves_values(tmp_path):
    frame = pd.DataFrame(
        {"x": [0.1 + 0.2, np.nan, -1e-300], "b": [True, False, True], "any": [1, None, "a"]}
    )
    write_csv(frame, tmp_path / "out.csv")
    expected = "x,b,any\n0.30000000000000004,True,1\n,False,\n-1e-300,True,a\n"
    assert (tmp_path / "out.csv").read_text() == expected
