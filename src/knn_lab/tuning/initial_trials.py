"""The parameters that a study evaluates first. Omitted parameters take their default values.

The transforms were chosen by forward selection on the accuracy benchmark's development tables, for
what each adds to the ensemble. The cheap ones come first, for studies with few trials.
"""

from knn_lab.config.parameters import Params

DEFAULT_TRIAL_COUNT = 12

INITIAL_TRANSFORMS: list[Params] = [
    {},
    {"projection": "nca"},
    {"p": 1, "scaling": "quantile", "relevance": "nca", "projection": "additive", "blend": 0.3},
    {"projection": "whitened_nca"},
    {"projection": "neural", "network": "piecewise"},
    {"projection": "neural", "network": "short"},
    {"relevance": "nca"},
    {"projection": "pls", "blend": 0.7},
    {"projection": "neural", "network": "smooth"},
    {"projection": "neural", "network": "fine"},
    {"projection": "nca", "target_transform": "log"},
    {"metric": "cosine"},
]

INITIAL_INDEXES: list[Params] = [
    {"algorithm": "brute"},
    {"algorithm": "kd_tree", "leaf_size": 64},
    {"algorithm": "ball_tree", "leaf_size": 64},
]
