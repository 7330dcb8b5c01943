"""Loads a saved feature transform by its type tag."""

from knn_lab.metric_learning.pipeline import TransformPipeline
from knn_lab.preprocessing.base import Arrays, FeatureTransform
from knn_lab.preprocessing.transform import AffineTransform

TRANSFORM_TYPES: tuple[type[FeatureTransform], ...] = (AffineTransform, TransformPipeline)


def load_transform(type_tag: str, arrays: Arrays) -> FeatureTransform:
    """Rebuild a transform from its `type_tag` and the result of its `to_arrays`.

    Only a transform of text imports scikit-learn. Model format 1 has the tag "affine".

    Raises
    ------
    ValueError
        If the tag is unknown, or an array is missing or inconsistent with the others.
    """
    types = {transform_type.type_tag: transform_type for transform_type in TRANSFORM_TYPES}
    if type_tag not in types:
        raise ValueError(f"Transform type must be one of {list(types)}, got {type_tag!r}.")
    try:
        return types[type_tag].from_arrays(arrays)
    except KeyError as error:
        raise ValueError(f"The {type_tag} transform lacks the array {error}.") from error
