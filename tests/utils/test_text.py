import pytest

from knn_lab.utils.text import find_near_match


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("Acuracy", ["accuracy", "r2"], "accuracy"),
        ("study.n_trails", ["study.n_trials", "study.timeout"], "study.n_trials"),
        ("price", ["prize_pool", "pressure", "race"], None),
        ("churn", ["turn", "tenure"], None),
        ("search_space.gamma", ["search_space.p", "search_space.radius"], None),
    ],
)
def test_find_near_match(text, names, expected):
    assert find_near_match(text, names) == expected
