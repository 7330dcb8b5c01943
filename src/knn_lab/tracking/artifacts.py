"""Uploads a result's dataset description, files and model, and registers the model."""

import hashlib
import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModel, LoggedModelOutput

from knn_lab.results.manifest import CONFIG_FILE, MODEL_DIRECTORY, SPEED_FILE, read_manifest
from knn_lab.results.metrics import METRICS_FILE, RunMetrics
from knn_lab.results.record import RunIdentity
from knn_lab.tracking.packaging import WHEEL_DIRECTORY, build_column_specs, write_environment
from knn_lab.tracking.watchdog import RequestWatchdog
from knn_lab.utils.files import hash_file, write_json

MODEL_DIGEST_TAG = "knn_lab.model_digest"
# The files that hold no value of the dataset. Any other file is withheld from a remote store.
AGGREGATE_FILES = (CONFIG_FILE, SPEED_FILE, "candidates.csv", "curve.csv")
MIN_UPLOAD_BYTES_PER_SECOND = 200_000
DATASET_DIGEST_LENGTH = 8  # as in the digests that MLflow computes
MAX_LOGGED_COLUMNS = 1000


@dataclass(frozen=True)
class ArtifactUploader:
    """Uploads to one run the files that a result's manifest lists, and no others."""

    client: MlflowClient
    watchdog: RequestWatchdog
    experiment_id: str
    run_id: str
    result_directory: Path

    def log_dataset(self, identity: RunIdentity) -> None:
        """Log the dataset's source, hash, column names and row count."""
        columns = build_column_specs(identity.columns[:MAX_LOGGED_COLUMNS])
        dataset = Dataset(
            name=Path(identity.source).name or identity.name,
            digest=identity.data_hash[:DATASET_DIGEST_LENGTH],
            source_type="local",
            source=json.dumps({"uri": identity.source}),
            schema=json.dumps({"mlflow_colspec": columns}),
            profile=json.dumps({"num_rows": identity.n_rows, "target": identity.target}),
        )
        context = InputTag("mlflow.data.context", "training")
        self.client.log_inputs(self.run_id, [DatasetInput(dataset, [context])])

    def upload_aggregates(self, metrics: RunMetrics) -> None:
        """Upload `AGGREGATE_FILES`, and metrics.json without its class labels."""
        for name in self._list_files():
            if str(name) in AGGREGATE_FILES:
                self._upload_file(self.result_directory, name)
        holdout = metrics.holdout and replace(
            metrics.holdout, recall_by_class=None, positive_class=None
        )
        with tempfile.TemporaryDirectory() as directory:
            write_json(Path(directory, METRICS_FILE), replace(metrics, holdout=holdout).to_json())
            self._upload_file(Path(directory), PurePosixPath(METRICS_FILE))

    def upload_all(self) -> LoggedModel:
        """Upload every file. The model is logged again only if it differs from the run's latest."""
        names = self._list_files()
        model_names = [name for name in names if name.is_relative_to(MODEL_DIRECTORY)]
        for name in names:
            if name not in model_names:
                self._upload_file(self.result_directory, name)

        # The same result key can give another model, as when a column's unit is spelled otherwise.
        data_names = (
            name for name in model_names if name.is_relative_to(f"{MODEL_DIRECTORY}/data")
        )
        checksums = "".join(hash_file(self.result_directory / name) for name in data_names)
        digest = hashlib.sha256(checksums.encode()).hexdigest()
        query = f"source_run_id = '{self.run_id}'"
        model = next(iter(self.client.search_logged_models([self.experiment_id], query)), None)
        # Release 0.1.0 logged no digest and saved no wheel.
        has_wheel = (self.result_directory / MODEL_DIRECTORY / WHEEL_DIRECTORY).is_dir()
        expected = {digest} if has_wheel else {digest, None}
        if model is None or model.tags.get(MODEL_DIGEST_TAG) not in expected:
            tags = {MODEL_DIGEST_TAG: digest}
            model = self.client.create_logged_model(
                self.experiment_id, MODEL_DIRECTORY, self.run_id, tags
            )
        if model.status != "READY":
            self._upload_model(model.model_id, model_names)
        return model

    def register_model(self, name: str, model_id: str) -> str:
        """Return the URI of the model's version under `name`, adding one if there is none."""
        try:
            self.client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        source = f"models:/{model_id}"
        versions = self.client.search_model_versions(f"run_id = '{self.run_id}'")
        version = next(
            (version for version in versions if (version.name, version.source) == (name, source)),
            None,
        ) or self.client.create_model_version(name, source, self.run_id, model_id=model_id)
        return f"models:/{name}/{version.version}"

    def _list_files(self) -> list[PurePosixPath]:
        root = self.result_directory.resolve()
        return [
            PurePosixPath(name)
            for name, checksum in read_manifest(root).checksums.items()
            # Without a checksum, a link could name any file of the user.
            if (root / name).is_file()
            and (checksum or (root / name).resolve().is_relative_to(root))
        ]

    def _upload_file(self, root: Path, name: PurePosixPath) -> None:
        path, parent = root / name, str(name.parent) if name.parent.name else None
        with self.watchdog.extend_timeout(path.stat().st_size / MIN_UPLOAD_BYTES_PER_SECOND):
            self.client.log_artifact(self.run_id, path, parent)

    def _upload_model(self, model_id: str, names: list[PurePosixPath]) -> None:
        with tempfile.TemporaryDirectory() as directory:
            for name in names:
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.result_directory / name, Path(directory, name))
            copy = Path(directory, MODEL_DIRECTORY)
            if not (copy / WHEEL_DIRECTORY).exists():
                write_environment(copy)
            sizes = [path.stat().st_size for path in copy.rglob("*")]
            seconds = len(sizes) + sum(sizes) / MIN_UPLOAD_BYTES_PER_SECOND
            with self.watchdog.extend_timeout(seconds):
                self.client.log_model_artifacts(model_id, str(copy))
        outputs = self.client.get_run(self.run_id).outputs
        if not (outputs and any(output.model_id == model_id for output in outputs.model_outputs)):
            self.client.log_outputs(self.run_id, [LoggedModelOutput(model_id, 0)])
        self.client.finalize_logged_model(model_id, "READY")
