import numpy as np
import pytest

from knn_lab.config.dataset import DatasetSettings
from knn_lab.config.split import SplitSettings
from knn_lab.data.column import Column
from knn_lab.data.load import load_dataset
from knn_lab.data.schema import Schema
from knn_lab.data.validation.statistics import FeatureStatistics

SCHEMA = Schema((Column("x", "number"),), "y", "regression")
SAMPLERS = {
    "mass": lambda rng, n: rng.normal(70, 10, n),
    "centered": lambda rng, n: rng.normal(0, 1, n),
    "income": lambda rng, n: rng.lognormal(10, 1.2, n),
    "uniform": lambda rng, n: rng.uniform(0, 100, n),
    "mostly zero": lambda rng, n: rng.exponential(5, n) * (rng.random(n) < 0.4),
}


def find_rescaled(train, new):
    return FeatureStatistics.fit(SCHEMA, train[:, None]).find_rescaled_columns(
        new[:, None], "new.csv"
    )


@pytest.mark.parametrize("sample", SAMPLERS.values(), ids=SAMPLERS)
def test_rescaled_columns_detects_only_other_units(sample):
    rng = np.random.default_rng(0)
    train = sample(rng, 2000)
    for factor in (1000, 1 / 1000, 100, 1 / 100):
        assert find_rescaled(train, sample(rng, 100) * factor)
    for size in (1, 3, 5, 8, 20, 100):
        assert not any(find_rescaled(train, sample(rng, size)) for _ in range(100))


def test_rescaled_columns_detects_pounds_but_not_later_periods():
    mass = np.random.default_rng(0).normal(70, 10, 500)
    assert find_rescaled(mass, mass[:10] * 2.2)
    assert not find_rescaled(np.arange(1.0, 25), np.arange(25.0, 37))
    assert not find_rescaled(np.array([1.0, 2, 3]), np.full(50, 4.0))
    assert not find_rescaled(mass - 70, np.full(50, 1e-5))


@pytest.mark.parametrize("name", ["boston", "wine", "breast_cancer"])
def test_rescaled_columns_on_slices_of_real_table_is_empty(name):
    table = load_dataset(DatasetSettings(builtin=name), SplitSettings(), keep_order=True)
    statistics = FeatureStatistics.fit(table.schema, table.features.scalars[::2])
    for size in (5, 20):
        for start in range(0, len(table), 7):
            assert not statistics.find_rescaled_columns(
                table.features.scalars[start : start + size], name
            )
