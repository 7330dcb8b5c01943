"""The pyfunc loader of a saved model. Every MLmodel file names this module."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from knn_lab.exceptions import UserError
from knn_lab.model.batch_prediction import predict_frame
from knn_lab.model.model import Model
from knn_lab.model.serialization import read_model
from knn_lab.tracking.packaging import PREDICT_PARAMS
from knn_lab.utils.text import suggest_choices

TRUST_VARIABLE = "KNN_LAB_TRUST_MODEL"
OUTPUTS = ("prediction", "probabilities", "interval", "set", "all")


class InvalidRequestError(MlflowException, UserError):
    """A `UserError` whose message MLflow's server returns. It hides that of any other exception."""


class ServedModel:
    """Adapts a `Model` to MLflow's pyfunc interface."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def get_raw_model(self) -> Model:
        return self._model

    def predict(self, X: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        """Predict raw rows.

        Parameters
        ----------
        X : DataFrame, records or array
        params : dict, optional
            `output`, `level`, `n_neighbors` and `allow_scale_change`; see docs/tracking.md.

        Returns
        -------
        ndarray of shape (n_queries,), or DataFrame with n_queries rows
            An array for the default output, "prediction".
        """
        defaults: dict[str, Any] = {name: default for name, _, default in PREDICT_PARAMS}
        try:
            return self._predict_output(X, **defaults | (params or {}))
        except UserError as error:
            raise InvalidRequestError(str(error), INVALID_PARAMETER_VALUE) from error

    def _predict_output(
        self, X: Any, *, output: str, level: float, n_neighbors: int, allow_scale_change: bool
    ) -> np.ndarray | pd.DataFrame:
        model = replace(self._model, allow_scale_change=True) if allow_scale_change else self._model
        match output:
            case "prediction":
                return model.predict(X)
            case "probabilities":
                return pd.DataFrame(model.predict_proba(X), columns=model.classes_.astype(str))
            case "set":
                return pd.DataFrame(model.predict_set(X, level), columns=model.classes_.astype(str))
            case "interval":
                low, high = model.predict_interval(X, level)
                return pd.DataFrame({"low": low, "high": high})
            case "all":
                count = None if n_neighbors < 0 else n_neighbors
                frame = predict_frame(model, X, level=level, n_neighbors=count)
                # MLflow would write a missing value as NaN, which is not JSON.
                for name in frame.columns[frame.isna().any()]:
                    frame[name] = frame[name].astype(object).where(frame[name].notna(), None)
                return frame
        raise UserError(f"Unknown output {output!r}. {suggest_choices(output, OUTPUTS)}")


def _load_pyfunc(data_path: str) -> ServedModel:
    """MLflow calls this function by name."""
    is_trusted = os.environ.get(TRUST_VARIABLE, "").lower() in ("1", "true")
    return ServedModel(read_model(Path(data_path).parent, trust=is_trusted))
