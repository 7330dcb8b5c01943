"""The fitted model, its input checks and its serialization.

A `Member` is one kNN model: a feature transform, an index and an aggregation. A `Model` averages
its members, and passes the average to a postprocessor, which calibrates it and applies the
decision rule or computes the interval. Loading and predicting need no scikit-learn.
"""
