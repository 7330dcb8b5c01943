# The classic recipe: each stage fixes its best values for the next.
defaults:
  - classic
  - _self_

stages:
  - [n_neighbors, algorithm]
  - [leaf_size, weights]
  - [p]
