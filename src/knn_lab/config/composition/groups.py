"""Finds the files of the config groups in conf/, and has Hydra order them."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from knn_lab.config.composition.conversion import TOP_LEVEL_KEYS
from knn_lab.config.composition.yaml_files import read_yaml
from knn_lab.config.paths import PACKAGED_CONF
from knn_lab.exceptions import UserError

logger = logging.getLogger(__name__)

_PACKAGE_HEADER = re.compile(rb"\A(?:\s*#.*\n)*?\s*#\s*@package[\s:]+([\w.]+)")


@dataclass(frozen=True)
class Layer:
    """The settings of one file, nested from the root of the config."""

    origin: str
    group: str
    values: dict[str, Any]


class ConfigGroups:
    """The config files of `config_dir`, ./conf and the package, in order of precedence."""

    def __init__(self, config_dir: Path | None = None, *, use_local_conf: bool = True) -> None:
        if config_dir is not None and not config_dir.is_dir():
            raise UserError(f"--config-dir: there is no directory {config_dir}.")
        local = Path("conf") if use_local_conf and not _is_other_app(Path("conf")) else None
        self._files = {
            file.relative_to(directory).with_suffix("").as_posix(): file
            for directory in (PACKAGED_CONF, local, config_dir)
            if directory is not None
            for pattern in ("*.yaml", "*/*.yaml", "*/*/*.yaml")
            for file in directory.glob(pattern)
            if file.relative_to(directory).parts[0] != "hydra" and file.is_file()
        }

    def list_groups(self) -> list[str]:
        """Return the names of the groups, sorted."""
        return sorted({name.partition("/")[0] for name in self._files if "/" in name})

    def list_options(self, group: str) -> list[str]:
        """Return the names of the files in `group`, sorted."""
        prefix = f"{group}/"
        return sorted(name.removeprefix(prefix) for name in self._files if name.startswith(prefix))

    def load_layers(self, choices: dict[str, str]) -> list[Layer]:
        """Return the files of the defaults list in merge order, given an option per group."""
        primary = read_yaml(self._files["config"]).get("defaults")
        if not primary or not isinstance(primary, list):
            raise UserError(
                f"{self._files['config']} replaces the packaged config.yaml but has no `defaults` "
                f"list. Start from a copy of {PACKAGED_CONF / 'config.yaml'}, or move your "
                "settings to conf/experiment/NAME.yaml."
            )
        listed = _list_default_groups(primary)
        overrides = [
            f"{'' if group in listed else '+'}{group}={json.dumps(option, ensure_ascii=False)}"
            for group, option in choices.items()
        ]
        defaults = {name: _read_defaults(file) for name, file in self._files.items()}
        order = _compose_file_order(json.dumps(defaults, default=str), tuple(overrides))
        return [self._load_layer(name, package) for name, package in order]

    def _load_layer(self, name: str, package: str) -> Layer:
        file, group = self._files[name], name.rpartition("/")[0]
        values = read_yaml(file)
        values.pop("defaults", None)
        if not package and (header := _PACKAGE_HEADER.match(file.read_bytes())):
            package = header[1].decode()
        elif not package and not name.startswith("experiment/"):  # an experiment is global
            package = "_group_"
        for key in reversed(package.replace("_group_", group.replace("/", ".")).split(".")):
            values = values if key in ("", "_global_") else {key: values}
        return Layer(str(file), group, values)


def _list_default_groups(defaults: Any) -> list[str]:
    entries = defaults if isinstance(defaults, list) else []
    return [str(key).split()[-1] for entry in entries if isinstance(entry, dict) for key in entry]


def _is_other_app(directory: Path) -> bool:
    """Return whether `directory` configures the user's own Hydra application."""
    if not (directory / "config.yaml").is_file():
        return False
    values = read_yaml(directory / "config.yaml")
    groups = _list_default_groups(values.get("defaults"))
    if "search_space" in groups or values.keys() <= TOP_LEVEL_KEYS.keys():
        return False
    logger.info("Ignoring %s: its config.yaml belongs to another application.", directory)
    return True


def _read_defaults(file: Path) -> Any:
    with suppress(OSError, UserError):  # a broken file is reported only if it is selected
        if b"defaults" in file.read_bytes():
            return read_yaml(file).get("defaults")
    return None


@lru_cache(maxsize=256)
def _compose_file_order(defaults_json: str, overrides: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the name and the explicit package of each selected file, in merge order.

    Hydra gets each file's defaults list and its name in place of its values: OmegaConf would merge
    two ranges and refuse to merge a range into a list, where the later value must replace both.
    """
    try:
        with _isolate_hydra() as store:
            for name, defaults in json.loads(defaults_json).items():
                node: dict[str, Any] = {name: None}
                if defaults:
                    node["defaults"] = defaults if "_self_" in defaults else [*defaults, "_self_"]
                group, _, option = name.rpartition("/")
                store.store(option, node, group=group or None, package="_global_")
            with initialize(config_path=None, job_name="knn-lab", version_base="1.3"):
                return list(_walk_files(OmegaConf.to_container(compose("config", [*overrides]))))
    except RecursionError:
        raise UserError("The `defaults` lists in conf/ include each other in a cycle.") from None
    except (HydraException, OmegaConfBaseException, ValueError, TypeError) as error:
        cause = str(error).partition("Config search path:")[0].strip()
        raise UserError(f"A file in conf/ cannot be used. {cause}") from error


def _walk_files(node: Any, package: str = "") -> Iterator[tuple[str, str]]:
    for key, child in node.items():
        if child is None:
            yield key, package
        else:
            yield from _walk_files(child, f"{package}.{key}")


@contextmanager
def _isolate_hydra() -> Iterator[ConfigStore]:
    """Swap out Hydra's global state, which may belong to the caller's own Hydra application."""
    Plugins.instance()  # registers Hydra's own configs in the store
    store, state, runtime, base = ConfigStore(), GlobalHydra(), JobRuntime(), VersionBase()
    saved = store.repo, state.hydra, runtime.get("name"), base.version_base
    store.repo = {key: node for key, node in store.repo.items() if key.startswith(("hydra", "_"))}
    state.clear()
    try:
        yield store
    finally:
        GlobalHydra.set_instance(state)
        store.repo, state.hydra, job_name, base.version_base = saved
        runtime.set("name", job_name)
