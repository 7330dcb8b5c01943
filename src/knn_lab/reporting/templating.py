"""Rendering of the HTML templates, with users' text escaped."""

from typing import Any

import jinja2

from knn_lab.reporting import summary
from knn_lab.reporting.cautions import list_cautions
from knn_lab.results import formatting
from knn_lab.results.experiment_result import ExperimentResult
from knn_lab.utils.text import pluralize


def render_template(name: str, result: ExperimentResult, **context: Any) -> str:
    """Render templates/`name` for `result`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(
        result=result,
        identity=result.record.identity,
        metrics=result.run_metrics,
        holdout=result.holdout_metrics,
        cautions=list_cautions(result.run_metrics),
        summary=summary,
        formatting=formatting,
        pluralize=pluralize,
        **context,
    )
