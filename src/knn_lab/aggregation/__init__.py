"""Aggregation of the neighbors' targets into predictions.

`NeighborPredictor` is the entry point of the estimators, `KNNSearchCV`, the tuner and saved models.
It pairs a `TrainingSet` with targets, and predicts for one `AggregationParams` or for an
`AggregationPlan` of many, from one neighbor search.

Each chunk of the search goes through one compiled kernel, `accumulation.aggregate_neighbors`:

1. `gather` lists a query's neighbors with their target statistics;
2. `neighborhoods` applies the tie rule for each k or radius;
3. `weight_functions` computes the kernel weights;
4. `local_linear` corrects these weights, if requested;
5. `decision` converts the sums by class into a label and probabilities.
"""
