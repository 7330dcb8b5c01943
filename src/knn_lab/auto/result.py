"""The return value of `tune`."""

from dataclasses import dataclass
from typing import Any

from knn_lab.auto.tuned import TunedModel
from knn_lab.reporting.cautions import list_cautions
from knn_lab.results.experiment_result import ExperimentResult
lazy from knn_lab.reporting.templating import render_template


@dataclass(frozen=True, repr=False, kw_only=True)
class TuneResult(ExperimentResult):
    """The result of `tune`. A notebook displays its summary.

    Attributes
    ----------
    model : TunedClassifier or TunedRegressor
        The saved model, as a fitted scikit-learn estimator.
    result_dir : Path
        The directory of the result files.
    candidates, test_predictions : DataFrame
        The contents of candidates.csv and test_predictions.csv.
    feature_weights : dict
        Each column's fraction of the distance.
    """

    model: TunedModel

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json."""
        return self.run_metrics.to_json()

    @property
    def best_params(self) -> dict[str, Any]:
        """The parameters of the best single candidate."""
        return self.metrics["best_params"]

    @property
    def cv_score(self) -> float:
        """The best single candidate's mean score over the folds. It is optimistic."""
        return self.metrics["cv_score"]

    @property
    def test_score(self) -> float:
        """The model's score on the test split."""
        return self.metrics["test_score"]

    @property
    def notes(self) -> list[str]:
        """Decisions about the data and the run."""
        return self.record.notes

    @property
    def cautions(self) -> list[str]:
        """Findings that limit the result."""
        return list_cautions(self.run_metrics)

    def __repr__(self) -> str:
        return (
            f"TuneResult(scorer={self.run_metrics.scorer!r}, cv_score={self.cv_score:.4g}, "
            f"test_score={self.holdout_metrics.test_score:.4g}, best_params={self.best_params})"
        )

    def _repr_html_(self) -> str:
        return render_template("summary.html", self, failures=[])
