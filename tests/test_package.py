import inspect

import pytest

import knn_lab


@pytest.mark.parametrize("name", sorted(set(knn_lab.__all__) - {"UserError"}))
def test_help_can_show_each_public_signature(name):
    assert inspect.signature(getattr(knn_lab, name)).parameters
