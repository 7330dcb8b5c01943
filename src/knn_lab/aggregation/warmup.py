"""Compiles the aggregation kernel ahead of its first use."""

import numpy as np

from knn_lab.aggregation.params import AggregationParams
from knn_lab.aggregation.plan import AggregationPlan
from knn_lab.aggregation.predictor import NeighborPredictor
from knn_lab.neighbors.graph import NeighborGraph


def warm_up() -> None:
    """Call the kernel, whose one signature serves all parameters, without running a search."""
    X = np.zeros((1, 1))
    predictor = NeighborPredictor.fit(X, np.zeros(1), metric="precomputed")
    aggregator = predictor.make_aggregator(X, AggregationPlan([AggregationParams(1)]), False)
    indices = np.zeros(1, np.int64)
    aggregator.add_chunk(indices, NeighborGraph(np.arange(2), indices, np.zeros(1)))
