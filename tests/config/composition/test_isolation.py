"""Composition beside a user's own Hydra application, and from threads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra

from knn_lab.config.composition import compose_settings
from knn_lab.config.composition.groups import _compose_file_order


@dataclass
class UserSchema:
    learning_rate: float = 0.1


@pytest.fixture(autouse=True)
def empty_cache(working_directory):
    _compose_file_order.cache_clear()


def test_compose_inside_hydra_app_leaves_both_intact(working_directory, monkeypatch):
    expected = compose_settings(["experiment=wine"])
    _compose_file_order.cache_clear()
    conf = working_directory / "conf"
    (conf / "model").mkdir(parents=True)
    (conf / "config.yaml").write_text("defaults: [{model: knn}, _self_]\nepochs: 3")
    (conf / "model/knn.yaml").write_text("depth: 50")
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("holdout", UserSchema, group="split")

    with hydra.initialize_config_dir(str(conf), job_name="training", version_base="1.2"):
        assert compose_settings(["experiment=wine"]) == expected
        config = hydra.compose("config", ["+split=holdout"], return_hydra_config=True)
    assert (config.epochs, config.model.depth, config.split.learning_rate) == (3, 50, 0.1)
    assert (config.hydra.job.name, config.hydra.runtime.version_base) == ("training", "1.2")


def test_compose_leaves_hydra_uninitialized():
    compose_settings()
    assert not GlobalHydra.instance().is_initialized()
    assert "search_space" not in ConfigStore.instance().repo


def test_compose_from_threads_returns_each_callers_settings():
    def compose_dataset(name):
        return compose_settings([f"experiment={name}", "search_space.p=range(1,3)"]).dataset.builtin

    names = ["iris", "wine", "digits", "diabetes"]
    with ThreadPoolExecutor(len(names)) as pool:
        assert list(pool.map(compose_dataset, names)) == names


def test_compose_without_local_conf_ignores_working_directory(working_directory):
    (working_directory / "conf/study").mkdir(parents=True)
    (working_directory / "conf/study/default.yaml").write_text("n_trials: 99")
    assert compose_settings().study.n_trials == 99
    assert compose_settings(use_local_conf=False).study.n_trials is None
