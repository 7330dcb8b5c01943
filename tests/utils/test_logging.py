import logging

import pytest

from knn_lab.config.tracking import redact_secrets
from knn_lab.utils.logging import log_to_file

URI = "postgresql://ann:s3cret@127.0.0.1:1/runs"


def test_log_file_has_redacted_records_and_traceback(tmp_path):
    logger, path = logging.getLogger("knn_lab.example"), tmp_path / "logs" / "run.log"
    with pytest.raises(RuntimeError), log_to_file(path, redact_secrets):
        logger.info("Connecting to %s", URI)
        raise RuntimeError(f"lost {URI}")
    logger.warning("After the run")
    text = path.read_text(encoding="utf-8")
    assert "Connecting to postgresql://ann@" in text
    assert "RuntimeError: lost postgresql://ann@" in text
    assert "s3cret" not in text
    assert "After the run" not in text
    assert logging.getLogger("knn_lab").level == logging.NOTSET
