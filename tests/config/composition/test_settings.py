from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import yaml

from knn_lab.config.composition import compose_settings
from knn_lab.config.paths import PACKAGED_CONF
from knn_lab.config.schema import Settings
from knn_lab.exceptions import UserError

OPTIONS = sorted(f"{file.parent.name}={file.stem}" for file in PACKAGED_CONF.glob("*/*.yaml"))


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("option", OPTIONS)
def test_compose_packaged_option_takes_effect(option):
    group, name = option.split("=")
    is_default = {group: name} in yaml.safe_load((PACKAGED_CONF / "config.yaml").read_text())[
        "defaults"
    ]
    assert (compose_settings([option]) == compose_settings()) == is_default


def test_compose_defaults_match_dataclasses():
    composed = compose_settings()
    assert composed == Settings(search_space=composed.search_space, ensemble=composed.ensemble)


def test_compose_staged_experiment_sets_stages():
    settings = compose_settings(["experiment=boston_staged"])
    assert (settings.name, settings.dataset.builtin) == ("boston_staged", "boston")
    assert settings.scorer.name.endswith("half_r2")
    assert settings.search_space.stages


@pytest.mark.parametrize(
    "text",
    [
        *("房价 数据.csv", "données, été.csv", "price [€] (net)", "a=b", "#1", "it's", "~temp"),
        *(r"\\server\share\t.csv", "1e3", "01", "true", "${seed}", r"a\${b}", "???", "[a]", "a,b"),
    ],
)
def test_compose_special_characters_are_literal(text):
    keys = ("dataset.path", "dataset.target", "dataset.positive_class", "split.group")
    settings = compose_settings([*(f"{key}={text}" for key in keys), "name=run-${seed}"])
    table = settings.dataset
    assert {table.path, table.target, table.positive_class, settings.split.group} == {text}
    assert settings.name == "run-0"

    write("config.yaml", yaml.safe_dump(asdict(settings)))
    assert compose_settings(config_file=Path("config.yaml")) == settings


def test_compose_null_unsets_except_for_target():
    settings = compose_settings(["dataset.target=null", "split.group=null", "split.time='null'"])
    assert settings.dataset.target == settings.split.time == "null"
    assert settings.split.group is None


def test_compose_tilde_path_is_expanded():
    assert compose_settings(["dataset.path=~/t.csv"]).dataset.path == str(Path.home() / "t.csv")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("id", ["id"]),
        ("city, state", ["city, state"]),
        ("[id, 姓名,01]", ["id", "姓名", "01"]),
        (
            "[mass [kg],size (w,h),owner's,driver's]",
            ["mass [kg]", "size (w,h)", "owner's", "driver's"],
        ),
        ("['city, state', \"a]\"]", ["city, state", "a]"]),
        ("[]", []),
    ],
)
def test_compose_column_list_is_parsed(text, names):
    assert compose_settings([f"dataset.drop={text}"]).dataset.drop == names


def test_compose_metric_params_need_no_plus():
    weights = ["metric.params.w={体重:2,'a:b':0.5}", "metric.params.w.len. (cm)=3"]
    settings = compose_settings([*weights, "+metric.params.w.x=y=1", "metric=wminkowski"])
    assert settings.metric.params == {"w": {"体重": 2, "a:b": 0.5, "len. (cm)": 3, "x=y": 1}}
    assert compose_settings(["metric.params.V=[[1,0],[0,2]]"]).metric.params == {
        "V": [[1, 0], [0, 2]]
    }


FORMS = {
    "5": 5,
    "[1,3]": [1, 3],
    "{low: 1, high: 50}": {"low": 1, "high": 50},
    "{low: 2, high: 8, step: 2}": {"low": 2, "high": 8, "step": 2},
}
TYPED_FORMS = FORMS | {
    "range(1,4)": [1, 2, 3],
    "1,3": [1, 3],
    "{low:1,high:9}": {"low": 1, "high": 9},
}


@pytest.mark.parametrize("held", FORMS)
def test_compose_search_range_replaces_yaml_value(held):
    write("conf/search_space/default.yaml", f"n_neighbors: {held}")
    for text, value in TYPED_FORMS.items():
        typed = compose_settings([f"search_space.n_neighbors={text}"])
        assert typed.search_space.n_neighbors == value
    for text, value in FORMS.items():
        write("conf/experiment/mine.yaml", f"search_space:\n  n_neighbors: {text}")
        assert compose_settings(["experiment=mine"]).search_space.n_neighbors == value


@pytest.mark.parametrize("name", ["recall_macro", "my_scores.profit", "评分/my scores.py:profit"])
def test_compose_scorer_without_file_is_accepted(name):
    assert compose_settings(["experiment=boston", f"scorer={name}"]).scorer.name == name


def test_compose_group_override_wins_over_experiment():
    write(
        "conf/experiment/mine.yaml",
        "scorer: {name: my.loss, greater_is_better: false}\nsplit: {name: loo, group: school}",
    )
    for scorer in ("f1_macro", "my.gain"):
        settings = compose_settings(["experiment=mine", f"scorer={scorer}", "split=nested"])
        assert (settings.scorer.name, settings.scorer.greater_is_better) == (scorer, None)
        assert (settings.split.name, settings.split.group) == ("nested", "school")


def test_compose_other_dataset_clears_builtin_columns():
    write("conf/dataset/boston.yaml", "builtin: boston\ntarget: NOX\ndrop: [MEDV]")
    table = compose_settings(["experiment=boston", "dataset.keep=a", "dataset.path=t.csv"]).dataset
    assert (table.builtin, table.target, table.drop, table.keep) == (None, None, [], ["a"])

    write("conf/experiment/mine.yaml", "dataset: {path: may.csv, target: y}")
    assert compose_settings(["experiment=mine", "dataset.path=june.csv"]).dataset.target == "y"
    table = compose_settings(["experiment=mine", "dataset=iris"]).dataset
    assert (table.builtin, table.path, table.target) == ("iris", None, None)


def test_compose_local_conf_wins_over_packaged(monkeypatch):
    monkeypatch.setenv("TRIALS", "7")
    write("conf/dataset/iris.yaml", "builtin: wine")
    write("conf/study/long.yaml", "n_trials: ${oc.env:TRIALS}")
    settings = compose_settings(["experiment=iris", "study=long"])
    assert (settings.dataset.builtin, settings.study.n_trials) == ("wine", 7)
    assert compose_settings(["study=long", "~study.n_trials"]).study.n_trials is None


def test_compose_stored_config_ignores_conf():
    stored = compose_settings(["experiment=boston", "search_space=classic", "seed=3"])
    write("config.yaml", yaml.safe_dump(asdict(stored)))
    write("conf/study/default.yaml", "n_trials: 99")
    assert compose_settings(["scorer=mae", "seed=4"], config_file=Path("config.yaml")) == (
        compose_settings(
            ["dataset=boston", "search_space=classic", "scorer=mae", "seed=4", "~study.n_trials"]
        )
    )


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("sead=1", "'sead'. Did you mean 'seed'"),
        ("study.ntrials=1", "'study.ntrials'. Did you mean 'n_trials'"),
        ("+study.more=1", "Unknown key 'study.more'"),
        ("target=y", "Did you mean 'dataset.target'"),
        ("experiment=bostn", "Did you mean 'boston'"),
        ("experiment=wine,iris", "add --multirun"),
        ("seed=0,1", "add --multirun"),
        ("seed=1.5", "seed must be an integer"),
        ("seed=-1", "seed must be from 0"),
        ("report=maybe", "report must be true or false"),
        ("metric=accuracy", "scorer=accuracy"),
        ("metric=manhatan", "Did you mean 'manhattan'"),
        ("scorer=cosine", "metric=cosine"),
        ("scorer=acuracy", "Did you mean 'accuracy'"),
        ("dataset=t.csv", "dataset.path=t.csv"),
        ("split.test_size=20", "fraction of rows"),
        ("study.timeout=0", "above 0 seconds"),
        ("n_jobs=0", "-1 for all cores"),
        ("refit=yes", "Choose from: train, all"),
        ("executor.address=tcp://127.0.0.1:8786", "executor=dask"),
        ("search_space.n_neighbors=range(1,1000000000)", "100,000 values"),
        ("search_space.p=" + "[" * 5000, "nested"),
        ("search_space.p={1,2}", "needs a colon"),
        ("output_dir=${nothing}", "output_dir"),
        ("table.csv", "key=value"),
        ("sampler=tpee", "Did you mean 'tpe'"),
        ("sampler.n_startup_trials=3", "sampler=tpe"),
        ("search_space.p=tag(lg,interval(1,3))", "the only tag is log"),
    ],
    ids=lambda text: text[:30],
)
def test_compose_invalid_override_raises(argument, message):
    with pytest.raises(UserError) as caught:
        compose_settings([argument])
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("experiment/mine", "study: {trials: 3}", "'study.trials' in conf/experiment/mine.yaml"),
        ("experiment/mine", "scorer: mae", "- override /scorer: NAME"),
        ("experiment/mine", "seed: [1", "mine.yaml"),
        ("experiment/mine", "- seed", "not a list"),
        ("experiment/mine", "defaults:\n  - override /model: forest", "model/forest"),
        ("experiment/mine", "dataset: {positive_class: yes}", "put it in quotes"),
        ("config", "seed: 1", "no `defaults` list"),
    ],
)
def test_compose_invalid_file_raises(file, text, message):
    write("conf/experiment/mine.yaml", "")
    write(f"conf/{file}.yaml", text)
    with pytest.raises(UserError) as caught:
        compose_settings(["experiment=mine"])
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("typed", "usual"),
    [
        ("experiment=Iris", "experiment=iris"),
        ("metric=Canberra", "metric=canberra"),
        ("dataset.task=Regression", "dataset.task=regression"),
        ("study.sample_rows=None", "study.sample_rows=null"),
        ("dataset.drop=null", "dataset.drop=[]"),
        ("dataset.missing=-99,-999", "dataset.missing=[-99,-999]"),
    ],
)
def test_compose_alternative_spellings_are_equal(typed, usual):
    assert compose_settings([typed]) == compose_settings([usual])


def test_compose_search_space_names_ignore_case():
    space = compose_settings(["search_space.class_weight=[None,Balanced]"]).search_space
    assert space.get_choices()["class_weight"] == ["none", "balanced"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("interval(1,3)", {"low": 1, "high": 3}),
        ("int(interval(1,3))", {"low": 1, "high": 3, "step": 1}),
        ("tag(log,interval(1,300))", {"low": 1, "high": 300, "log": True}),
        ("tag(log,int(interval(1,300)))", {"low": 1, "high": 300, "log": True}),
        ("tag(log,range(1,301))", {"low": 1, "high": 300, "log": True}),
        ("{low:1,high:300,log:true}", {"low": 1, "high": 300, "log": True}),
    ],
)
def test_compose_sweep_syntax_gives_range(text, expected):
    assert compose_settings([f"search_space.p={text}"]).search_space.p == expected


def test_compose_sampler_arguments_belong_to_their_class():
    write("conf/experiment/mine.yaml", "sampler: {_target_: my.Sampler, size: 3}")

    def compose_sampler(*overrides):
        return compose_settings(["experiment=mine", *overrides]).sampler

    assert compose_sampler("sampler.size=4") == {"_target_": "my.Sampler", "size": 4}
    assert compose_sampler("sampler=auto") == {}
    assert compose_sampler("sampler=tpe", "sampler.n_startup_trials=2") == {
        "_target_": "optuna.samplers.TPESampler",
        "n_startup_trials": 2,
    }
    for override in ("sampler=my.Other", "sampler._target_=my.Other"):
        assert compose_sampler("sampler.rate=1", override) == {"_target_": "my.Other", "rate": 1}


def test_compose_group_missing_from_local_defaults_list_is_added():
    packaged = (PACKAGED_CONF / "config.yaml").read_text()
    write("conf/config.yaml", packaged.replace("  - pruner: auto\n", ""))
    assert compose_settings(["pruner=none"]).pruner == {"_target_": "optuna.pruners.NopPruner"}


def test_compose_plain_search_spaces_ship_one_member():
    assert compose_settings().ensemble.max_members > 1
    write("config.yaml", yaml.safe_dump(compose_settings().to_config()))
    for name in ("classic", "staged"):
        for config_file in (None, Path("config.yaml")):
            settings = compose_settings([f"search_space={name}"], config_file=config_file)
            assert settings.ensemble.max_members == 1


def test_compose_none_disables_inferred_split():
    split = compose_settings(["split.group=none", "split.time=none"]).split
    assert (split.group, split.time) == ("none", "none")


def test_compose_tags_take_any_key_and_literal_text():
    tags = ["tracking.tags.team=风控", "+tracking.tags.data.version=01", "tracking.tags.x=${a}"]
    expected = {"team": "风控", "data.version": "01", "x": "${a}"}
    assert compose_settings(tags).tracking.tags == expected


def test_compose_mapping_equals_strings():
    mapping = {
        "search_space": "classic",
        "scorer": "mae",
        "seed": np.int64(3),
        "output_dir": Path("out"),
        "study": {"n_trials": 4, "sample_rows": None},
        "dataset.drop": ("a,'b", "${c}"),
        "split.group": "null",
        "search_space.p": np.array([1, 2]),
        "search_space.n_neighbors": "range(1,4)",
        "tracking.tags": {"team": "risk"},
    }
    strings = [
        *("search_space=classic", "scorer=mae", "seed=3", "output_dir=out", "study.n_trials=4"),
        *("study.sample_rows=null", 'dataset.drop=["a,\'b",${c}]', "split.group='null'"),
        *("search_space.p=[1,2]", "search_space.n_neighbors=[1,2,3]", "tracking.tags.team=risk"),
    ]
    assert compose_settings(mapping) == compose_settings(strings)
    with pytest.raises(UserError, match="import path"):
        compose_settings({"search_space.weights": len})
