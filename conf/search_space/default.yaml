# @package _global_
# Learns the feature transform too, and ships an ensemble. See docs/search.md.
defaults:
  - classic@search_space
  - _self_

search_space:
  weights: [uniform, distance, distance_squared, triweight]
  aggregation: [mean, local_linear]
  ridge: auto
  class_weight: auto # also balanced ones, where the classes differ in size
  metric: [minkowski, cosine]
  p: [1, 2]
  scaling: [standard, quantile, effect]
  categories: [onehot, target]
  target_transform: auto # also log and power, where the target is skewed
  relevance: [none, trees, nca]
  projection: [none, pls, additive, nca, whitened_nca, neural]
  network: [piecewise, smooth, short, fine]
  blend: [0.3, 0.7, 1]
ensemble:
  max_members: 5
