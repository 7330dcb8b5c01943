"""Stored configs, DVC's params.yaml, and the limits on every YAML file."""

from pathlib import Path

import pytest
import yaml

from knn_lab.config.composition import compose_settings
from knn_lab.config.composition.files import read_params
from knn_lab.exceptions import UserError

pytestmark = pytest.mark.usefixtures("working_directory")
RELEASED_CONFIG = Path(__file__).parents[2] / "compatibility/release_0_1_0/regression/config.yaml"
READERS = {
    "stored": lambda path: compose_settings(config_file=path),
    "params": read_params,
    "conf": lambda path: compose_settings(["experiment=mine"]),
}


def make_alias_chain(width, length):
    lines = [f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * width)}]" for i in range(length)]
    return "\n".join(["a0: &a0 1", *lines])


def write_experiment(text):
    path = Path("conf/experiment/mine.yaml")
    path.parent.mkdir(parents=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("seed: " + "[" * 100_000, "nested more than 20", id="deep"),
        pytest.param("metric: &a {params: *a}", "contains itself", id="cyclic"),
        pytest.param("a: &a 1\nb: &a [*a]", "contains itself", id="redefined"),
        pytest.param(make_alias_chain(9, 12), "aliases expand", id="multiplied"),
        pytest.param(make_alias_chain(1, 100), "nested more than 20", id="deep_aliases"),
        pytest.param("#" * 5_000_000, "larger than 4 MB", id="large"),
    ],
)
def test_read_yaml_beyond_limits_raises(reader, text, message):
    with pytest.raises(UserError, match=message):
        READERS[reader](write_experiment(text))


def test_read_yaml_ordinary_alias_is_expanded():
    write_experiment("dataset: {keep: &columns [a, b], categorical: *columns}")
    assert compose_settings(["experiment=mine"]).dataset.categorical == ["a", "b"]


def test_compose_cyclic_defaults_list_raises():
    write_experiment("defaults: [mine]")
    with pytest.raises(UserError, match="cycle"):
        compose_settings(["experiment=mine"])


def test_compose_broken_unselected_file_is_ignored():
    write_experiment("defaults: [")
    assert compose_settings(["experiment=iris"]).dataset.builtin == "iris"


def test_read_params_exponent_without_dot_is_number():
    path = Path("params.yaml")
    path.write_text("seed: null\nmetric:\n  params:\n    w:\n      b: 1e-05\n")  # as DVC writes it
    assert compose_settings(read_params(path)).metric.params == {"w": {"b": 0.00001}}


@pytest.mark.parametrize(("scorer", "direction"), [("rmse", None), ("mine.gain", True)])
def test_compose_config_of_release_0_1_0_keeps_its_meaning(scorer, direction):
    stored = yaml.safe_load(RELEASED_CONFIG.read_text())
    stored["scorer"]["name"] = scorer
    Path("config.yaml").write_text(yaml.safe_dump(stored))
    settings = compose_settings(config_file=Path("config.yaml"))
    assert settings.scorer.greater_is_better is direction
    assert (settings.ensemble.max_members, settings.search_space.aggregation) == (1, "mean")
    assert settings.to_config()["search_space"].items() >= stored["search_space"].items()


def test_stored_config_never_grants_overwrite():
    Path("config.yaml").write_text(yaml.safe_dump(compose_settings(["overwrite=true"]).to_config()))
    assert not compose_settings(config_file=Path("config.yaml")).overwrite
