"""Hyperparameter search: the search space, the Optuna study, its objective and the executors.

`search.Search` is the entry point. docs/study.md describes the algorithm.
"""
