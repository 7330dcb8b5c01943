import csv
import shutil
import zipfile
from base64 import urlsafe_b64encode
from hashlib import sha256
from io import BytesIO
from pathlib import Path

import pytest
import yaml

from knn_lab.config.paths import PACKAGED_CONF
from knn_lab.exceptions import UserError
from knn_lab.tracking import wheel
from knn_lab.tracking.packaging import write_environment

RELEASE_MODEL = Path(__file__).parents[1] / "compatibility/release_0_1_0/regression/model"
build_uncached_wheel = wheel.build_wheel.__wrapped__


def test_wheel_record_matches_its_files():
    with zipfile.ZipFile(BytesIO(wheel.build_wheel().content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    *rows, (record_name, _, _) = csv.reader(files[list(files)[-1]].decode().splitlines())
    assert record_name.endswith(".dist-info/RECORD")
    assert [name for name, _, _ in rows] == list(files)[:-1]
    for name, checksum, size in rows:
        digest = urlsafe_b64encode(sha256(files[name]).digest()).decode().rstrip("=")
        assert (checksum, int(size)) == (f"sha256={digest}", len(files[name]))


def test_wheel_depends_only_on_file_contents_and_has_no_password(tmp_path, monkeypatch):
    conf = shutil.copytree(PACKAGED_CONF, tmp_path / "conf", copy_function=shutil.copyfile)
    original = wheel.build_wheel()
    monkeypatch.setattr(wheel, "PACKAGED_CONF", conf)
    assert build_uncached_wheel() == original

    (conf / "tracking" / "team.yaml").write_text("uri: postgresql://ann:hunter2@db/runs\n")
    edited = build_uncached_wheel()
    assert edited.filename != original.filename
    with zipfile.ZipFile(BytesIO(edited.content)) as archive:
        assert archive.read("knn_lab/conf/tracking/team.yaml") == b"uri: postgresql://ann@db/runs\n"


def test_write_environment_replaces_requirement_by_name(tmp_path):
    model = shutil.copytree(RELEASE_MODEL, tmp_path / "model")
    assert "knn-lab==0.1.0" in (model / "requirements.txt").read_text()
    write_environment(str(model))
    wheel_path, *pins = requirements = (model / "requirements.txt").read_text().splitlines()
    assert (model / wheel_path).read_bytes() == wheel.build_wheel().content
    assert all("==" in pin and "knn" not in pin for pin in pins)
    conda_environment = yaml.safe_load((model / "conda.yaml").read_bytes())
    assert conda_environment["dependencies"][-1] == {"pip": requirements}
    with pytest.raises(UserError, match="no MLmodel"):
        write_environment(tmp_path)
