"""`KNNSearchCV`: the interface of `GridSearchCV`, with one neighbor search per fold and metric.

`candidate_groups` finds the candidates that can share a search, `folds` scores each group with a
`GridEvaluator`, `scorer_adapter` converts scikit-learn's scorers, and `cv_results` collects the
scores. A `GridSearchCV` fits the candidates that remain.
"""

from knn_lab.model_selection.search_cv import KNNSearchCV

__all__ = ["KNNSearchCV"]
