from dataclasses import fields

import numpy as np
import pytest

from knn_lab.config.parameters import DEFAULT_PARAMS, PARAMETERS
from knn_lab.config.search import SearchSpaceSettings
from knn_lab.exceptions import UserError


def get_values(name, value):
    return SearchSpaceSettings(**{name: value}).get_choices()[name]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("n_neighbors", 5, [5]),
        ("n_neighbors", [7, 3.0, 7], [3, 7]),
        ("n_neighbors", {"low": 1, "high": 9, "step": 4}, [1, 5, 9]),
        ("n_neighbors", {"low": 3, "high": 3, "log": True}, [3]),
        ("p", {"low": 1, "high": 1.3, "step": 0.1}, [1, 1.1, 1.2, 1.3]),
        ("p", ["inf", 2, float("inf")], [2, "inf"]),
        ("shrink_threshold", [None, 1], [0, 1]),
        ("class_weight", [None, "balanced"], ["none", "balanced"]),
        ("weights", "kernels.py:mine", ["kernels.py:mine"]),
        ("aggregation", ["Mean", "local_linear"], ["mean", "local_linear"]),
    ],
)
def test_get_choices_values_lists_and_ranges_are_normalized(name, value, expected):
    assert get_values(name, value) == expected


def test_get_choices_log_range_is_geometric():
    counts = get_values("n_neighbors", {"low": 1, "high": 300, "log": True})
    assert (counts[:4], counts[-1]) == ([1, 2, 3, 4], 300)
    assert all(isinstance(count, int) for count in counts)
    assert len(counts) < 30
    ridges = get_values("ridge", {"low": 0.01, "high": 1, "log": True})
    np.testing.assert_allclose(ridges, np.geomspace(0.01, 1, 21), rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("n_neighbors", 2.5, "an integer"),
        ("n_neighbors", [], "1 to 100,000"),
        ("n_neighbors", {"low": 1, "high": 10**9}, "at most 100,000"),
        ("p", 0, "above 0"),
        ("p", {"low": 3, "high": 1}, "low <= high"),
        ("p", {"low": 1, "high": "inf"}, "finite"),
        ("p", {"min": 1}, "low, high"),
        ("p", {"low": 1, "high": 3, "log": "yes"}, "true or false"),
        ("p", {"low": 1, "high": 3, "log": True, "step": 1}, "no step"),
        ("radius", {"low": 0, "high": 3, "log": True}, "low > 0"),
        ("blend", 1.5, "fraction"),
        ("scaling", "standrad", "Did you mean 'standard'"),
        ("stages", [["n_neighbours"]], "Did you mean 'n_neighbors'"),
    ],
)
def test_check_invalid_value_names_key_and_rule(name, value, message):
    with pytest.raises(UserError, match=message) as caught:
        SearchSpaceSettings(**{name: value}).check()
    assert f"search_space.{name}" in str(caught.value)


def test_search_space_settings_derive_from_registry():
    assert [field.name for field in fields(SearchSpaceSettings)] == [*PARAMETERS, "stages"]
    for name, choices in SearchSpaceSettings().get_choices().items():
        assert choices == [DEFAULT_PARAMS[name]]
