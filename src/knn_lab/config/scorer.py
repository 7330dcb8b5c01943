"""The `scorer.*` settings."""

from dataclasses import dataclass, field

from knn_lab.config.names import is_import_path
from knn_lab.config.scorer_names import SCORERS, get_canonical_name
from knn_lab.exceptions import UserError
from knn_lab.utils.text import suggest_choices


@dataclass
class ScorerSettings:
    """The score that a study optimizes, and further scores to report. See docs/scorers.md."""

    name: str = "auto"  # a built-in name or a function's import path
    greater_is_better: bool | None = None  # None: measured
    needs_proba: bool = False  # of the function that `name` imports
    extra: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Raise `UserError` for an unknown name in `extra`."""
        for name in self.extra:
            if not (get_canonical_name(name) or name == "half_r2" or is_import_path(name)):
                raise UserError(
                    f"scorer.extra: there is no scorer {name!r}. {suggest_choices(name, SCORERS)}"
                )
