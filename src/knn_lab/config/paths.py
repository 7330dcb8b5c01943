"""The location of the packaged config files."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package; a checkout has it beside src/.
PACKAGED_CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
