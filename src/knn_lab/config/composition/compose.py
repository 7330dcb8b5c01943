"""Merges config files and overrides, and validates the result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from knn_lab.config import scorer_names
from knn_lab.config.composition.conversion import SECTIONS, convert_value, get_declared_type
from knn_lab.config.composition.files import read_stored_config
from knn_lab.config.composition.groups import ConfigGroups
from knn_lab.config.composition.overrides import Override, parse_overrides
from knn_lab.config.composition.values import HYDRA_LOCK, split_items, unquote_text
from knn_lab.config.composition.yaml_files import escape_interpolation
from knn_lab.config.names import is_import_path
from knn_lab.config.schema import Settings
from knn_lab.exceptions import UserError
from knn_lab.neighbors.metrics import METRICS
from knn_lab.utils.text import suggest_choices

# Choosing one of these groups in an override discards what an experiment set in it.
_REPLACED_GROUPS = ("scorer", "search_space", "sampler", "pruner")
# Their values are paths, column names and passwords, so `${` in an override is literal.
_LITERAL_SECTIONS = ("dataset", "split", "metric", "tracking")


def compose_settings(
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    config_file: Path | None = None,
    config_dir: Path | None = None,
    use_local_conf: bool = True,
) -> Settings:
    """Compose and validate the settings of a run.

    In increasing precedence: conf/ or `config_file`, group overrides, value overrides. The function
    is thread-safe and leaves the state of the caller's own Hydra application unchanged.

    Parameters
    ----------
    overrides : sequence of str, or mapping
        `key=value` strings as on the command line, or values by dotted or nested key.
    config_file : Path, optional
        A run's config.yaml, used in place of conf/.
    config_dir : Path, optional
        A directory that takes precedence over ./conf and the packaged conf/.
    use_local_conf : bool, default=True
        Whether to read ./conf.

    Examples
    --------
    >>> compose_settings(["experiment=iris", "study.n_trials=8"]).study.n_trials
    8
    >>> compose_settings({"search_space.p": range(1, 3)}).search_space.p
    [1, 2]
    """
    groups = ConfigGroups(config_dir, use_local_conf=use_local_conf)
    choices, assignments = _partition_overrides(parse_overrides(overrides), groups)
    with HYDRA_LOCK:
        layers = groups.load_layers(choices)
    chosen_layers = [layer for layer in layers if layer.group in choices.keys() & SECTIONS]
    if config_file is not None:
        if choices.keys() - SECTIONS:
            raise UserError("--config holds a complete run, so it cannot go with experiment=.")
        layers = [read_stored_config(config_file)]

    values: dict[str, Any] = {}
    for layer in layers:
        _merge_layer(values, layer.values, layer.origin)
    for group in choices.keys() & _REPLACED_GROUPS:
        values.pop(group, None)
    if "search_space" in choices:  # its file also sets the size of the ensemble
        values.pop("ensemble", None)
    for layer in chosen_layers:
        _merge_layer(values, layer.values, layer.origin)
    # These keys come first, since changing one clears the rest of its section.
    first_keys = ("dataset.path", "sampler._target_", "pruner._target_")
    for override in sorted(assignments, key=lambda override: override.key not in first_keys):
        _apply_override(values, override)

    settings = convert_value(_resolve_interpolations(values), Settings)
    settings.output_dir = _expand_home(settings.output_dir)
    settings.dataset.path = _expand_home(settings.dataset.path)
    settings.dataset.test_path = _expand_home(settings.dataset.test_path)
    _check_scorer(settings.scorer.name, settings.metric.name)
    settings.check()
    return settings


def _partition_overrides(
    overrides: list[Override], groups: ConfigGroups
) -> tuple[dict[str, str], list[Override]]:
    """Return the option chosen in each group, and the overrides that set values."""
    choices, assignments, group_names = {}, [], groups.list_groups()
    for override in overrides:
        group = override.key
        if group not in group_names or override.text is None or override.text.startswith("{"):
            assignments.append(override)
            continue
        option = unquote_text(override.text).removesuffix(".yaml")
        options = groups.list_options(group)
        if matches := [name for name in options if name.lower() == option.lower()]:
            choices[group] = option if option in matches else matches[0]
        elif len(split_items(override.text)) > 1 and not Path(option.split(":")[0]).is_file():
            raise UserError(f"{group} takes one name. To run each of {option}, add --multirun.")
        elif group in ("scorer", "metric"):  # any name is valid, with or without a file
            choices[group] = "auto"
            assignments.insert(0, replace(override, key=f"{group}.name"))
        elif group in ("sampler", "pruner") and is_import_path(option):
            assignments.append(Override(f"{group}._target_", value=option))
        else:
            hint = f" For a file, type dataset.path={option}." if group == "dataset" else ""
            raise UserError(
                f"There is no {group} {option!r}. {suggest_choices(option, options)}{hint}"
            )
    return choices, assignments


def _merge_layer(values: dict[str, Any], layer: dict[str, Any], origin: str | None) -> None:
    """Merge sections key by key. A key's value is replaced, also if it is a list or a range."""
    for name, value in layer.items():
        get_declared_type([str(name)], origin)
        if name not in SECTIONS:
            values[name] = value
            continue
        if not isinstance(value, dict):
            raise UserError(
                f"{name} in {origin or 'the overrides'} is a section, such as "
                f"`{name}: {{{next(iter(SECTIONS[name]), '_target_')}: ...}}`. To choose a file of "
                f"that group, put `- override /{name}: NAME` in the `defaults` list."
            )
        for key in value:
            get_declared_type([name, str(key)], origin)
        section = values.get(name, {})
        values[name] = dict(value) if _clears_section(name, section, value) else section | value


def _clears_section(name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Return whether `new` selects a class or a dataset to which the `old` keys do not apply."""
    if name != "dataset":
        return new.get("_target_", old.get("_target_")) != old.get("_target_")
    if new.get("path"):  # another file may have the same columns; a built-in dataset has not
        return bool(old.get("builtin")) and not old.get("path")
    old_source = old.get("path") or old.get("builtin")
    return bool(new.get("builtin") and old_source and old_source != new["builtin"])


def _apply_override(values: dict[str, Any], override: Override) -> None:
    path, value = override.path, override.get_value()
    if path[0] in _LITERAL_SECTIONS:
        value = escape_interpolation(value)
    if not override.is_deletion and len(path) <= 2:
        _merge_layer(values, {path[0]: {path[1]: value} if path[1:] else value}, None)
        return
    node = values
    for key in path[:-1]:
        if not isinstance(node.get(key), dict):
            node[key] = {}
        node = node[key]
    if override.is_deletion:
        node.pop(path[-1], None)
    else:
        node[path[-1]] = value


def _resolve_interpolations(values: dict[str, Any]) -> dict[str, Any]:
    """Fill in the defaults, then resolve `${seed}`, `${oc.env:NAME}` and the like."""
    config = asdict(Settings())
    for name, value in values.items():
        config[name] = config[name] | value if name in SECTIONS else value
    if "${" not in repr(config):  # OmegaConf is slow on a long range or a large matrix
        return config
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(config), resolve=True)
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot resolve the ${{...}} in {error.full_key}: {cause}") from error
    return resolved


def _check_scorer(scorer: str, metric: str) -> None:
    if metric not in METRICS and scorer_names.get_canonical_name(metric):
        raise UserError(f"metric is the distance, and {metric} is a score. Type scorer={metric}.")
    if scorer in ("auto", "half_r2") or is_import_path(scorer):
        return
    if not scorer_names.get_canonical_name(scorer):
        raise UserError(
            f"scorer is the score, and {scorer} is a distance. Type metric={scorer}."
            if scorer in METRICS
            else f"There is no scorer {scorer!r}. {suggest_choices(scorer, scorer_names.SCORERS)} "
            "For a function of your own, type scorer=my_module.my_function."
        )


def _expand_home(path: str | None) -> str | None:
    """No shell expands the tilde in `dataset.path=~/table.csv`."""
    return str(Path(path).expanduser()) if path and path.startswith(("~/", "~\\")) else path
