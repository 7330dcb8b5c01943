"""Builds a wheel of the running code, from a clone or an installation alike.

A build backend needs the source tree, which an installation lacks. A pure-Python wheel is only a
zip archive of the package and its metadata.
"""

import base64
import hashlib
import io
import zipfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from knn_lab.config.paths import PACKAGED_CONF
from knn_lab.config.tracking import redact_secrets

DISTRIBUTION_NAME = "knn-lab"
PACKAGE_DIRECTORY = Path(__file__).parents[1]
PACKAGE_SUFFIXES = (".py", ".typed", ".html", ".css", ".csv")
WHEEL_TAG = "py3-none-any"


class Wheel(NamedTuple):
    filename: str
    content: bytes


@cache
def build_wheel() -> Wheel:
    """Return a wheel whose name and bytes depend only on the package's files and metadata.

    The name's build tag is a digest of the files, since MLflow reuses a serving environment
    whenever the requirement lines are equal.
    """
    installed = distribution(DISTRIBUTION_NAME)
    stem = f"knn_lab-{installed.version}"
    metadata = [
        "Metadata-Version: 2.1",
        f"Name: {DISTRIBUTION_NAME}",
        f"Version: {installed.version}",
        f"Requires-Python: {installed.metadata['Requires-Python']}",
        *(f"Requires-Dist: {requirement}" for requirement in list_dependencies()),
    ]
    scripts = installed.entry_points.select(group="console_scripts")
    files = _read_package_files() | {
        f"{stem}.dist-info/METADATA": _join_lines(metadata),
        f"{stem}.dist-info/entry_points.txt": _join_lines(
            ["[console_scripts]", *(f"{script.name} = {script.value}" for script in scripts)]
        ),
    }
    record = [_format_record_line(name, content) for name, content in files.items()]
    build_tag = f"0{hashlib.sha256(_join_lines(record)).hexdigest()[:12]}"  # starts with a digit
    wheel_name, record_name = f"{stem}.dist-info/WHEEL", f"{stem}.dist-info/RECORD"
    header = ["Wheel-Version: 1.0", f"Generator: {DISTRIBUTION_NAME}", "Root-Is-Purelib: true"]
    files[wheel_name] = _join_lines([*header, f"Tag: {WHEEL_TAG}", f"Build: {build_tag}"])
    record += [_format_record_line(wheel_name, files[wheel_name]), f"{record_name},,"]
    files[record_name] = _join_lines(record)

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # Unix, a regular file
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return Wheel(f"{stem}-{build_tag}-{WHEEL_TAG}.whl", buffer.getvalue())


def list_dependencies() -> list[str]:
    """Return the requirement strings of knn-lab, without those of its extras."""
    requirements = distribution(DISTRIBUTION_NAME).requires or []
    return sorted(requirement for requirement in requirements if "extra ==" not in requirement)


def _read_package_files() -> dict[str, bytes]:
    files = {
        f"knn_lab/{path.relative_to(PACKAGE_DIRECTORY).as_posix()}": path.read_bytes()
        for path in PACKAGE_DIRECTORY.rglob("*")
        if path.suffix in PACKAGE_SUFFIXES and path.is_file()
    }
    for path in PACKAGED_CONF.rglob("*.yaml"):
        # The user of a clone edits these files, and may have put a password in a URI.
        text = redact_secrets(path.read_text(encoding="utf-8", errors="replace"))
        files[f"knn_lab/conf/{path.relative_to(PACKAGED_CONF).as_posix()}"] = text.encode()
    return dict(sorted(files.items()))


def _format_record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return f'"{name}",sha256={digest.decode()},{len(content)}'


def _join_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
