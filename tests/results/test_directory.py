"""The result directory as a unit: overwrite protection, the lock, commit and verification."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import pytest

from knn_lab.cli.main import execute
from knn_lab.exceptions import UserError
from knn_lab.results.directory import open_result_directory
from knn_lab.results.manifest import verify_result_directory
from knn_lab.results.record import RunRecord
from knn_lab.utils.progress import Progress
from tests.tracking.fixtures import make_identity

RELEASE_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "release_0_1_0"
NAMES = ("metrics.json", "config.yaml", "model/MLmodel", "model/data/model.json", "plots/k.svg")
UPDATED = {"data_hash": "e" * 64}
FRAME = {"source": "the DataFrame", "config": {"dataset": {"path": None}}}


@pytest.fixture
def output(working_directory):
    return working_directory / "out"


def write_files(path, text, *, names=NAMES, overwrite=False, progress=None, **identity_changes):
    identity = make_identity(text, **identity_changes)
    with open_result_directory(path, identity, overwrite=overwrite, progress=progress) as directory:
        for name in names:
            write_file(directory.staging / name, text)
        return directory.commit(RunRecord(identity, [], [], files=[]))


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_commit_replaces_previous_files_and_keeps_others(output):
    write_files(output, "old")
    user_files = {"notes.txt", "model/notes.txt", ".draft-notes/a.txt"}
    for name in user_files:
        write_file(output / name, "user")
    record = write_files(output, "new", names=NAMES[:-1])
    assert read_files(output).keys() == {*NAMES[:-1], "run.json", "manifest.json", *user_files}
    assert not (output / "plots").exists()
    assert verify_result_directory(output) == record
    assert (output / "metrics.json").read_text() == "new"


def test_block_without_commit_changes_nothing(output):
    with open_result_directory(output, make_identity()) as directory:
        write_file(directory.staging / "metrics.json", "new")
    assert not output.exists()


@pytest.mark.parametrize(
    ("previous", "current"),
    [
        ({}, UPDATED),
        ({}, UPDATED | {"source": "./data/../data/houses.csv", "columns": ["age", "floor"]}),
        ({}, {"source": "renamed.csv", "target": "PRICE"}),
        (FRAME, FRAME | UPDATED | {"columns": ["age", "rooms", "floor"]}),
    ],
    ids=["updated file", "other columns", "renamed file", "updated frame"],
)
def test_same_dataset_replaces_result(output, previous, current):
    write_files(output, "old", **previous)
    write_files(output, "new", **current)
    assert verify_result_directory(output).identity.result_key == "new"


@pytest.mark.parametrize(
    ("previous", "current"),
    [
        ({}, {"target": "rooms"}),
        ({}, UPDATED | {"source": "data/flats.csv"}),
        ({}, UPDATED | {"columns": ["color"]}),
        ({}, UPDATED | FRAME),
        (FRAME, UPDATED),
        (FRAME, UPDATED | FRAME | {"columns": ["age", "color"]}),
    ],
    ids=["target", "file", "replaced file", "frame after file", "file after frame", "frame"],
)
def test_other_dataset_or_target_needs_overwrite(output, previous, current):
    write_files(output, "old", **previous)
    files = read_files(output)
    with pytest.raises(UserError, match=r"another dataset or target.*overwrite=true"):
        write_files(output, "new", **current)
    assert read_files(output) == files
    write_files(output, "new", overwrite=True, **current)
    assert verify_result_directory(output).identity.result_key == "new"


def test_dataset_is_identified_independently_of_working_directory(output, tmp_path_factory):
    write_files(output, "old")
    with chdir(tmp_path_factory.mktemp("other")):
        with pytest.raises(UserError, match="another dataset"):
            write_files(output, "new", **UPDATED)
        write_files(output, "new", source=str(output.parent / "data/houses.csv"), **UPDATED)


def test_updated_dataset_replaces_result_in_moved_project(tmp_path):
    (tmp_path / "old").mkdir()
    with chdir(tmp_path / "old"):
        write_files(Path("out").absolute(), "old")
    with chdir((tmp_path / "old").rename(tmp_path / "new")):
        assert write_files(Path("out").absolute(), "new", **UPDATED).identity.result_key == "new"


def test_other_dataset_is_accepted_after_dvc_deleted_model(output):
    write_files(output, "old")
    shutil.rmtree(output / "model")
    write_files(output, "new", source="data/flats.csv", target="rent", **UPDATED)
    assert verify_result_directory(output).identity.target == "rent"


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "manifest.json", "model/weights.bin"])
def test_user_file_with_result_name_needs_overwrite(output, name):
    write_file(output / name, "{}")
    with pytest.raises(UserError, match="another output_dir"):
        write_files(output, "new")
    assert read_files(output) == {name: b"{}"}
    write_files(output, "new", overwrite=True)
    assert verify_result_directory(output).identity.result_key == "new"


def test_user_file_created_during_run_is_kept(output):
    identity = make_identity()
    with open_result_directory(output, identity) as directory:
        write_file(directory.staging / "metrics.json", "new")
        write_file(output / "metrics.json", "user")
        with pytest.raises(UserError, match="not written by knn-lab"):
            directory.commit(RunRecord(identity, [], [], files=[]))
    assert read_files(output) == {"metrics.json": b"user"}


def test_edited_file_is_kept_unless_it_is_the_config(output):
    write_files(output, "old")
    write_file(output / "config.yaml", "seed: 1")
    write_files(output, "new")
    write_file(output / "plots/k.svg", "annotated")
    with pytest.raises(UserError, match=r"k\.svg was modified"):
        write_files(output, "newer")


def test_manifest_cannot_name_file_outside_result(output):
    write_files(output, "old")
    paths = [output / "notes.txt", output.parent / "train.csv"]
    for path in paths:
        path.write_text("user")
    manifest = json.loads((output / "manifest.json").read_bytes())
    manifest["sha256"] |= dict.fromkeys(["notes.txt", "model/../../train.csv", str(paths[1])])
    (output / "manifest.json").write_text(json.dumps(manifest))
    write_files(output, "new", overwrite=True)
    assert all(path.exists() for path in paths)


def test_second_run_waits_for_lock_and_then_sees_first_result(output):
    is_waiting = threading.Event()
    progress = Progress()
    progress.show_notice = lambda _: is_waiting.set()
    identity = make_identity("first")
    with ThreadPoolExecutor() as pool, open_result_directory(output, identity) as directory:
        write_file(directory.staging / "model/MLmodel", "first")
        second = pool.submit(write_files, output, "second", progress=progress, target="rent")
        assert is_waiting.wait(timeout=60)
        directory.commit(RunRecord(identity, [], [], files=[]))
    with pytest.raises(UserError, match="another dataset or target"):
        second.result()
    assert verify_result_directory(output).identity == identity


class SimulatedKill(BaseException):
    pass


@pytest.mark.parametrize("previous_release", [False, True])
def test_kill_at_any_step_of_commit_leaves_old_new_or_refused(
    working_directory, monkeypatch, previous_release
):
    outcomes = set()
    for step_count in range(100):
        output = working_directory / str(step_count)
        if previous_release:
            shutil.copytree(RELEASE_DIRECTORY / "regression", output)
        else:
            write_files(output, "old")
        old_files, steps = read_files(output), iter(range(step_count))

        def interrupt(function, steps=steps):
            def call(*arguments, **options):
                if next(steps, None) is None:
                    raise SimulatedKill
                return function(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", interrupt(os.replace))
            patch.setattr(os, "unlink", interrupt(os.unlink))
            patch.setattr(os, "fsync", lambda _: None)
            patch.setattr("knn_lab.results.directory.FileLock", lambda _: threading.Lock())
            try:
                write_files(output, "new", overwrite=previous_release)
                break
            except SimulatedKill:
                pass
        files = {name: text for name, text in read_files(output).items() if name in NAMES}
        is_old = files.items() <= old_files.items()
        assert is_old or set(files.values()) == {b"new"}
        try:
            is_new = verify_result_directory(output).identity.result_key == "new"
            assert read_files(output).keys() >= ({*NAMES} if is_new else old_files.keys())
            assert is_new != is_old
            outcomes.add("new" if is_new else "old")
        except UserError:
            outcomes.add("refused")
        write_files(output, "new", overwrite=previous_release and is_old)
        assert read_files(output).keys() >= {*NAMES, "run.json", "manifest.json"}
        assert not list(output.glob(".knn-lab*"))
    assert outcomes == {"old", "refused", "new"}


@pytest.mark.parametrize("name", [*NAMES, "run.json", "manifest.json"])
def test_sync_and_compare_refuse_file_of_another_run(output, capsys, name):
    write_files(output, "old")
    write_files(output.with_name("other"), "new")
    shutil.copy(output.with_name("other") / name, output / name)
    for command in ("sync", "compare"):
        assert execute([command, str(output)]) == 2
        assert "mixes files of different runs" in capsys.readouterr().err
    assert not Path("mlflow.db").exists()


@pytest.mark.parametrize("name", ["model/data/model.json", "manifest.json", "run.json"])
def test_verify_refuses_missing_file(output, name):
    write_files(output, "old")
    (output / name).unlink()
    with pytest.raises(UserError, match=f"not a complete knn-lab result.*{name}"):
        verify_result_directory(output)


def test_verify_accepts_deleted_plots(output):
    record = write_files(output, "old")
    shutil.rmtree(output / "plots")
    assert verify_result_directory(output) == record


@pytest.mark.parametrize("name", ["run.json", "metrics.json", "config.yaml", "candidates.csv"])
def test_verify_refuses_mixed_directory_of_release_0_1_0(output, name):
    shutil.copytree(RELEASE_DIRECTORY / "regression", output)
    assert verify_result_directory(output).version == 1
    shutil.copy(RELEASE_DIRECTORY / "radius" / name, output)
    with pytest.raises(UserError, match="mixes files of different runs"):
        verify_result_directory(output)
