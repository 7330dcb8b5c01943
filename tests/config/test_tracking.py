import pytest

from knn_lab.config.tracking import TrackingSettings, redact_secrets
from knn_lab.exceptions import UserError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ann:s3cret@host:5000/a", "https://host:5000/a"),
        ("https://s3cret@host", "https://host"),
        ("https://ann@example.org:s3cret@host", "https://host"),
        ("postgresql://ann:s3@c/r:e#t@host/db", "postgresql://ann@host/db"),
        ("mysql+pymysql://ann:two words@host/db", "mysql+pymysql://ann@host/db"),
        ("postgresql://host/db?password=s3cret&sslmode=on", "postgresql://host/db?sslmode=on"),
        ("https://host?access_token=s3cret", "https://host"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Ds3cret", "mssql+pyodbc:///"),
        ("No answer from 'http://a:s3cret@host'. Why?", "No answer from 'http://host'. Why?"),
    ],
)
def test_redact_secrets_removes_passwords_and_tokens(text, expected):
    assert redact_secrets(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "sqlite:////home/ann@work/mlflow.db",
        "postgresql://ann@host:5432/db",
        "tracking.uri=http://host:5000 dataset.path=a@b.csv",
        "Did you mean study_key=1?",
    ],
)
def test_redact_secrets_keeps_other_text(text):
    assert redact_secrets(text) == text


def test_resolve_uri_prefers_setting_and_takes_password_from_environment(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://ann:s3cret@host")
    assert TrackingSettings().resolve_uri() == "https://ann:s3cret@host"
    assert TrackingSettings(uri="https://host").resolve_uri() == "https://ann:s3cret@host"
    assert TrackingSettings(uri="https://other").resolve_uri() == "https://other"


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"uri": "localhost:5000"}, "tracking.uri"),
        ({"uri": "./mlruns"}, "tracking.uri"),
        ({"uri": "file:///runs"}, "tracking.uri"),
        ({"register": "team/model"}, "tracking.register"),
        ({"register": "model", "enabled": False}, "tracking.register"),
        *(({"tags": {key: "x"}}, "tracking.tags") for key in ("cost (€)", "a/../b", "k" * 251)),
        ({"tags": {"knn_lab.result_key": "x"}}, "tracking.tags"),
    ],
)
def test_check_invalid_setting_raises(settings, key):
    with pytest.raises(UserError, match=key):
        TrackingSettings(**settings).check()
