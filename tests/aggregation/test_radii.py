import numpy as np
import pytest

from knn_lab.aggregation.radii import compute_default_radii
from knn_lab.neighbors.index import NeighborIndex


@pytest.mark.parametrize("n_rows", [40, 2000])
@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_default_radii_span_few_to_many_neighbors_at_any_scale(n_rows, scale):
    index = NeighborIndex(np.random.default_rng(0).normal(size=(n_rows, 4)) * scale)
    radii = compute_default_radii(index)
    smallest, largest = (np.diff(index.radius_neighbors(None, r)[0]) for r in (radii[0], radii[-1]))
    assert len(radii) > 20
    assert np.median(smallest) == 0 < smallest.max()
    assert np.median(largest) >= 10


def test_default_radii_of_duplicated_rows_reach_distinct_rows():
    radii = compute_default_radii(NeighborIndex(np.repeat([[0.0], [1.0], [3.0]], 50, axis=0)))
    assert radii[0] < 1 <= radii[-1]
    assert compute_default_radii(NeighborIndex(np.zeros((9, 2)))) == [0]
