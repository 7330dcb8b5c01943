"""The accuracy peer: LightGBM with random search, early stopping, bagging and ensembling."""

import lightgbm
import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.accuracy_tables import TableSplit

CONFIG_COUNT = 8
FOLD_COUNT = 5
MAX_ROUNDS = 2000
EARLY_STOPPING_ROUNDS = 50
ENSEMBLE_STEPS = 25


def evaluate_lightgbm(split: TableSplit, seed: int) -> dict[str, float]:
    """Tune on the training rows with one thread, and return the test scores."""
    rng = np.random.default_rng(seed)
    splitter = KFold if split.is_regression else StratifiedKFold
    splitter = splitter(FOLD_COUNT, shuffle=True, random_state=seed)
    folds = list(splitter.split(split.X_train, split.y_train))
    configs = [{}, *(_sample_config(rng) for _ in range(CONFIG_COUNT - 1))]
    results = [_fit_bagged(split, folds, config | {"seed": seed}) for config in configs]
    out_of_fold, test = map(np.array, zip(*results, strict=True))
    predictions = test[_select_ensemble(out_of_fold, split)].mean(axis=0)
    if split.is_regression:
        return split.score_predictions(predictions[:, 0])
    return split.score_predictions(predictions.argmax(axis=1), predictions)


def _sample_config(rng):
    def sample_log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    return {
        "learning_rate": sample_log_uniform(0.02, 0.1),
        "num_leaves": round(sample_log_uniform(4, 128)),
        "min_data_in_leaf": round(sample_log_uniform(2, 50)),
        "feature_fraction": rng.uniform(0.4, 1),
        "bagging_fraction": rng.uniform(0.6, 1),
        "bagging_freq": 1,
        "lambda_l2": sample_log_uniform(1e-3, 10),
        "extra_trees": bool(rng.random() < 0.25),
    }


def _fit_bagged(split, folds, config):
    """Return the out-of-fold predictions, and the test predictions averaged over the folds."""
    X, y = split.X_train, split.y_train
    output_count = 1 if split.is_regression else y.max() + 1
    objective = {1: {"objective": "regression"}, 2: {"objective": "binary"}}.get(
        output_count, {"objective": "multiclass", "num_class": output_count}
    )
    params = {"learning_rate": 0.05, "num_threads": 1, "verbose": -1} | objective | config

    def predict_outputs(booster, rows):
        outputs = booster.predict(rows, num_threads=1).reshape(len(rows), -1)
        return np.hstack([1 - outputs, outputs]) if output_count == 2 else outputs

    out_of_fold = np.zeros((len(y), output_count))
    test = np.zeros((len(split.X_test), output_count))
    for train, validation in folds:
        booster = lightgbm.train(
            params,
            lightgbm.Dataset(X.iloc[train], y[train]),
            MAX_ROUNDS,
            [lightgbm.Dataset(X.iloc[validation], y[validation])],
            callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
        )
        out_of_fold[validation] = predict_outputs(booster, X.iloc[validation])
        test += predict_outputs(booster, split.X_test) / len(folds)
    return out_of_fold, test


def _select_ensemble(out_of_fold, split):
    """Return config indices by greedy selection with replacement (Caruana et al. 2004)."""
    y = split.y_train

    def compute_loss(indices):
        predictions = out_of_fold[indices].mean(axis=0)
        if split.is_regression:
            return np.mean((predictions[:, 0] - y) ** 2)
        return -np.mean(np.log(predictions[np.arange(len(y)), y] + 1e-15))

    selected = []
    for _ in range(ENSEMBLE_STEPS):
        selected.append(min(range(CONFIG_COUNT), key=lambda i: compute_loss([*selected, i])))
    return min((selected[: size + 1] for size in range(ENSEMBLE_STEPS)), key=compute_loss)
