"""scikit-learn's interface on the tuned model.

`TunedModel` is what `tune` and `load_model` return; it imports scikit-learn only when a method
needs it. `AutoKNNClassifier` and `AutoKNNRegressor` run the search in `fit`.
"""
