"""The hyperparameters of a feature transform."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TransformParams:
    """The parameters that docs/search.md describes. The defaults never read the target."""

    scaling: str = "standard"
    categories: str = "onehot"
    target_transform: str = "none"
    relevance: str = "none"
    sharpness: float = 0.5  # a feature's weight is its relevance to this power
    selection: float = 1.0  # the fraction of the features that is kept
    projection: str = "none"
    network: str = "piecewise"
    components: float = 1.0  # the fraction of the projection's components that is kept
    blend: float = 1.0  # the projection's fraction of the variance; the rest is the features'
    impute: bool = True
