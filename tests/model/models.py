"""Models for tests: built directly, or tuned by a short search."""

from contextlib import chdir

import numpy as np

from knn_lab.aggregation.params import AggregationParams
from knn_lab.metric_learning.learner import TransformLearner
from knn_lab.metric_learning.params import TransformParams
from knn_lab.model.configuration import TunedConfiguration
from knn_lab.model.error_scale import ErrorScaleModel
from knn_lab.model.member import Member
from knn_lab.model.model import Model
from knn_lab.model.postprocessing import ClassPostprocessor, RegressionPostprocessor
from tests.experiment.tables import quick_tune

SHORT_SEARCH = ("study.n_trials=4", "split.repeats=1", "search_space.projection=[none,additive]")


def fit_member(dataset, transform_params=None, **fields):
    """Standardized, distance-weighted 5-NN. `fields` replace those of the `Member`."""
    learner = TransformLearner(dataset.features, np.arange(len(dataset)), dataset.schema, dataset.y)
    defaults = {
        "class_count": len(dataset.schema.classes) or None,
        "weights": dataset.weights,
        "aggregation": AggregationParams(5, weights="distance"),
    }
    transform = learner.fit(transform_params or TransformParams())
    return Member.fit(transform, dataset.features, dataset.y, **defaults | fields)


def assemble_model(dataset, members, weights):
    """An uncalibrated model. A regression's 90% interval is its prediction plus or minus 1."""
    postprocessor = ClassPostprocessor()
    if not dataset.schema.classes:
        postprocessor = RegressionPostprocessor(
            error_scale=ErrorScaleModel(0.0), scores=np.ones(99)
        )
    configuration = TunedConfiguration([{}] * len(members), weights, {})
    return Model.assemble(dataset, members, postprocessor, configuration)


def fit_model(dataset, **fields):
    """An uncalibrated model of one `fit_member`."""
    return assemble_model(dataset, [fit_member(dataset, **fields)], [1.0])


def tune_in_directory(directory, frame, *overrides, **options):
    """Tune an ensemble for the column y, with `directory` as the working directory."""
    keys = {override.partition("=")[0] for override in overrides}
    defaults = [override for override in SHORT_SEARCH if override.partition("=")[0] not in keys]
    with chdir(directory):
        return quick_tune(frame, *defaults, *overrides, **options)
