"""Small tables and their learners."""

import numpy as np

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.column import Column
from knn_lab.data.schema import Schema
from knn_lab.metric_learning.learner import TransformLearner


def make_learner(blocks, y, types=None, weights=None, rows=None):
    """`types` gives each scalar column's type, or its resolution if it is a date."""
    columns = [
        Column("x", name)
        if name in ("number", "category")
        else Column("x", "date", resolution=name)
        for name in types or ["number"] * blocks.scalars.shape[1]
    ]
    columns += [Column("text", "text") for _ in blocks.texts]
    columns += [Column("vector", "vector", dimension=part.shape[1]) for part in blocks.vectors]
    schema = Schema(tuple(columns), "y", "classification" if y.dtype.kind == "i" else "regression")
    return TransformLearner(blocks, np.arange(len(y)) if rows is None else rows, schema, y, weights)


def make_mixed_table(row_count, is_classification, *, with_blocks=False):
    """Return blocks, targets and scalar types. The first column determines most of the target."""
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.normal(size=(row_count, 4)), rng.integers(0, 5, (row_count, 2))])
    y = 2 * values[:, 0] + (values[:, 4] == 1) + rng.normal(0, 0.2, row_count)
    types = ["number"] * 4 + ["category"] * 2
    texts, vectors = (), ()
    if with_blocks:
        values = np.column_stack([values, rng.uniform(18_000, 19_000, row_count)])
        types.append("second")
        words = rng.choice(["red", "green", "blue", "很好", ""], (row_count, 3))
        texts = (np.array([" ".join(row).strip() for row in words], object),)
        vectors = (rng.normal(size=(row_count, 300)).astype(np.float32),)
        vectors[0][1] = np.nan
    values[rng.random(values.shape) < 0.05] = np.nan
    y = np.digitize(y, [-1, 1]) if is_classification else y
    return ColumnBlocks(values, texts, vectors), y, types
