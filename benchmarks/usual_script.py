"""The script that people write today: Optuna, cross_val_score, a nested MLflow run a trial.

`python usual_script.py boston.csv`. It is the peer of benchmarks/command.py.
"""

import sys

import mlflow
import optuna
import pandas as pd
from sklearn.model_selection import KFold, cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

N_TRIALS = 100


def make_model(params):
    return make_pipeline(StandardScaler(), KNeighborsRegressor(**params))


def main(path):
    table = pd.read_csv(path)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    folds = KFold(5, shuffle=True, random_state=0)

    def objective(trial):
        params = {
            "n_neighbors": trial.suggest_int("n_neighbors", 1, 50),
            "weights": trial.suggest_categorical("weights", ["uniform", "distance"]),
            "p": trial.suggest_int("p", 1, 3),
            "algorithm": trial.suggest_categorical("algorithm", ["brute", "kd_tree", "ball_tree"]),
            "leaf_size": trial.suggest_int("leaf_size", 10, 60),
        }
        with mlflow.start_run(nested=True):
            score = cross_val_score(make_model(params), X_train, y_train, cv=folds).mean()
            mlflow.log_params(params)
            mlflow.log_metric("cv_r2", score)
        return score

    mlflow.set_experiment("boston")
    with mlflow.start_run():
        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=0)
        )
        study.optimize(objective, n_trials=N_TRIALS)
        model = make_model(study.best_params).fit(X_train, y_train)
        mlflow.log_params(study.best_params)
        mlflow.log_metric("test_r2", model.score(X_test, y_test))
        mlflow.sklearn.log_model(model, name="model", serialization_format="cloudpickle")


if __name__ == "__main__":
    main(sys.argv[1])
