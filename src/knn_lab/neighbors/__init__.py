"""Exact nearest neighbor search.

`index.NeighborIndex` is the entry point. It validates the training data, groups identical rows into
unique *points*, fits the metric and selects a back end. A search runs in three steps:

1. The back end finds candidates: a superset of each query's neighbors, with float64 distances.
2. The index sorts them by distance and truncates them at the k-th neighbor or the radius, keeping
   ties. The result is a `graph.NeighborGraph`, identical for every algorithm and thread count.
3. The caller's function reduces each chunk of that graph, so that memory use stays bounded.

====================  ==========================================================================
`metrics`             the metric registry; imports neither NumPy nor numba
`metric_fitting`      parameter validation, and estimation of variances, covariance and ranges
`metric_transform`    reduction of cosine, Mahalanobis and haversine distances to Minkowski's
`backends`            one class per search strategy, and the selection among them
`kernels`             the compiled loops, and the memory layouts that they read
====================  ==========================================================================

This module imports nothing, so that configuration checks can load the registry quickly.
"""
