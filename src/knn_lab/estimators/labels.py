"""Encodes class labels, and the parameters that refer to them, as class indices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of one output, and each row's index into them."""
    if y.dtype.kind not in "biuUO":
        check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    classes, indices = (
        _encode_strings(y) if y.dtype == object else np.unique(y, return_inverse=True)
    )
    if len(classes) > len(y) // 2:  # the check can then warn; otherwise it only takes time
        check_classification_targets(indices)
    return classes, indices


def _encode_strings(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `np.unique`, whose sort of all Python strings takes longer than a search."""
    labels = y.tolist()
    distinct = set(labels)
    if non_strings := [label for label in distinct if not isinstance(label, str)]:
        raise ValueError(
            f"Unknown label type: y has dtype object, so each label must be a string, but one is "
            f"{non_strings[0]!r}. Drop the rows without a label, or give y a numeric dtype."
        )
    index_of = {label: i for i, label in enumerate(sorted(distinct))}
    indices = np.fromiter(map(index_of.__getitem__, labels), np.int64, len(labels))
    return np.array(list(index_of), dtype=object), indices


def encode_class_weight(class_weight: Any, classes: np.ndarray) -> Any:
    """Return `class_weight`, with the labels of a mapping replaced by class indices."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    by_index = {
        i: class_weight[label] for i, label in enumerate(classes.tolist()) if label in class_weight
    }
    # A fold may lack a class, so an unknown label is an error only if some class has no weight.
    if len(by_index) < min(len(class_weight), len(classes)):
        raise ValueError(
            f"class_weight names {list(class_weight)}, but the classes are {classes.tolist()}."
        )
    return by_index


def encode_outlier_label(
    label: Any, classes: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, int | None]:
    """Return all labels that can be predicted, and the index of `label` among them."""
    if label is None:
        return classes, None
    if np.ndim(label):
        raise TypeError(f"The outlier_label of classes {classes} must be a scalar, not {label}.")
    if label == "most_frequent":
        return classes, int(np.bincount(y).argmax())
    if label in classes.tolist():
        return classes, classes.tolist().index(label)
    labels = np.append(classes, np.array(label, dtype=object if classes.dtype == object else None))
    is_string = classes.dtype.kind in "US"
    if labels.dtype.kind != classes.dtype.kind or (is_string and not isinstance(label, str)):
        raise TypeError(
            f"The dtype of outlier_label {label} is inconsistent with classes {classes} in y."
        )
    return labels, len(classes)
