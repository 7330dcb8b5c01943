import pytest

from knn_lab.config.composition.overrides import check_repeated_lists, expand_sweep
from knn_lab.exceptions import UserError


def test_expand_sweep_choices_yield_cartesian_product():
    assert expand_sweep(["experiment=wine,digits", "seed=range(2)"]) == [
        [f"experiment={name}", f"seed={seed}"] for name in ("wine", "digits") for seed in (0, 1)
    ]
    assert expand_sweep(["dataset.drop=[a,b],[]"]) == [["dataset.drop=[a,b]"], ["dataset.drop=[]"]]
    assert len(expand_sweep(["dataset.path=甲.csv,乙.csv", "search_space.p=1,2"])) == 4


@pytest.mark.parametrize(
    "argument",
    [
        "dataset.path=a,b.csv",
        "dataset.target=price, net",
        "dataset.target='a,b'",
        "dataset.sep=,",
        "search_space.p=[1,2]",
        "search_space.n_neighbors=range(1,51)",
        "search_space.n_neighbors={low:1,high:50}",
        "tracking.uri=postgresql://ann:a,b@127.0.0.1/runs",
    ],
)
def test_expand_sweep_comma_inside_value_is_not_split(argument, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a,b.csv").touch()
    assert expand_sweep([argument]) == [[argument]]


def test_check_repeated_lists_duplicate_key_raises():
    check_repeated_lists(["dataset.drop=a", "dataset.keep=b", "seed=1", "seed=2"])
    with pytest.raises(UserError, match="drop is typed twice"):
        check_repeated_lists(["dataset.drop=a", "+dataset.drop=b"])


def test_expand_sweep_too_many_runs_raises():
    with pytest.raises(UserError, match="1,000,000 runs"):
        expand_sweep(["seed=range(1000)", "study.n_trials=range(1,1001)"])
