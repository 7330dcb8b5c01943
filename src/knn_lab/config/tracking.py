"""The `tracking.*` settings."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from knn_lab.exceptions import UserError

URI_VARIABLE = "MLFLOW_TRACKING_URI"
DEFAULT_URI = "sqlite:///mlflow.db"

_TAG_KEY = re.compile(r"(?!mlflow\.|knn_lab\.|.{251})\w[\w. -]*(/\w[\w. -]*)*")
# A password may contain any character, so it extends to the last "@".
_LOGIN = re.compile(r"(?P<scheme>[\w+.-]+)://(?P<user>[^/\s:]*)(?::\S*|:[^\n=/]*)?@")
_SECRET_OPTION = re.compile(
    r"(?<=[?&;])[\w.-]*(?:pass|pwd|token|secret|key|sig|credential|odbc_connect)[\w.-]*=[^&;\s]*&?",
    re.IGNORECASE,
)


@dataclass
class TrackingSettings:
    """Where and what to log to MLflow. docs/tracking.md describes each key."""

    enabled: bool = True
    uri: str | None = None
    experiment: str | None = None  # None: MLflow's active experiment, else the run's name
    register: str | None = None
    log_data: bool = False  # send row-level files to a remote store
    tags: dict[str, str] = field(default_factory=dict)

    def resolve_uri(self) -> str:
        """Return `uri` or the environment's, which also supplies a redacted URI's password."""
        environment_uri = os.environ.get(URI_VARIABLE)
        if environment_uri and (not self.uri or self.uri == redact_secrets(environment_uri)):
            return environment_uri
        return self.uri or DEFAULT_URI

    def check(self) -> None:
        """Raise `UserError` for what MLflow would refuse only after the search."""
        if not self.enabled:
            if self.register:
                raise UserError("tracking.register needs MLflow. Leave tracking.enabled=true.")
            return
        uri = self.resolve_uri()
        if uri != "databricks" and not re.match(r"(?!file:)[\w+.-]+://.", uri):
            raise UserError(
                f"{'tracking.uri' if self.uri else URI_VARIABLE} must name a server "
                "(http://HOST:5000) or a database (sqlite:///runs.db, postgresql://USER@HOST/NAME)."
            )
        if self.register is not None and re.search(r"[/:]|^\.\.|^[.\s]*$", self.register):
            raise UserError(
                f"tracking.register={self.register!r} cannot name a model in MLflow. "
                "Give a name without '/' or ':'."
            )
        for key in self.tags:
            if not _TAG_KEY.fullmatch(key):
                raise UserError(
                    f"tracking.tags has the key {key!r}. Expected up to 250 letters, digits, "
                    "spaces and '_-./', without the reserved prefixes 'mlflow.' and 'knn_lab.'."
                )


def get_project_root() -> Path:
    """Return the working directory, or DVC's workspace if a stage runs in a temporary copy."""
    root = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    return root if Path.cwd().is_relative_to((root / ".dvc" / "tmp").resolve()) else Path.cwd()


def redact_secrets(text: str) -> str:
    """Remove passwords and tokens from the URIs in `text`, which stay valid.

    >>> redact_secrets("postgresql://ann:p@ss@db/runs?sslmode=require&password=x")
    'postgresql://ann@db/runs?sslmode=require'
    >>> redact_secrets("https://a-token@host:5000")
    'https://host:5000'
    """

    def redact_login(login: re.Match[str]) -> str:
        may_be_token = login["scheme"].lower().startswith("http")
        return f"{login['scheme']}://" + ("" if may_be_token else f"{login['user']}@")

    text, options_removed = _SECRET_OPTION.subn("", _LOGIN.sub(redact_login, text))
    return text.rstrip("?&") if options_removed else text
