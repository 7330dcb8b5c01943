name: null
seed: 0
n_jobs: -1
output_dir: centroid
refit: train
baselines: true
report: false
dataset:
  builtin: null
  path: grades.csv
  target: grade
  test_path: null
  task: auto
  drop: []
  keep: []
  categorical: []
  missing: []
  positive_class: null
  encoding: null
  sep: null
  sheet: null
  header: null
  decimal: null
  date_order: null
split:
  name: holdout
  test_size: 0.2
  folds: 5
  repeats: 1
  outer_folds: 5
  group: null
  time: null
  splitter: null
  splitter_params: {}
model:
  name: centroid
metric:
  name: auto
  params: {}
algorithm:
  name: auto
search_space:
  n_neighbors: auto
  radius: auto
  shrink_threshold: auto
  weights:
  - uniform
  - distance
  - distance_squared
  - triweight
  class_weight: auto
  metric:
  - minkowski
  - cosine
  p:
  - 1
  - 1.5
  - 2
  - 3
  scaling:
  - standard
  - robust
  - minmax
  - quantile
  - effect
  - none
  categories:
  - onehot
  - target
  target_transform: auto
  relevance:
  - none
  - mutual_info
  - trees
  - linear
  - nca
  sharpness:
  - 0.25
  - 0.5
  - 0.75
  - 1
  selection:
  - 0.25
  - 0.5
  - 1
  projection:
  - none
  - pca
  - lda
  - pls
  - additive
  - nca
  - whitened_nca
  components:
  - 0.25
  - 0.5
  - 1
  blend:
  - 0.15
  - 0.3
  - 0.5
  - 0.7
  - 0.9
  - 1
  algorithm:
  - brute
  - kd_tree
  - ball_tree
  leaf_size:
  - 16
  - 30
  - 64
  - 128
  - 256
  stages: []
scorer:
  name: auto
  greater_is_better: true
  needs_proba: false
study:
  n_trials: 6
  timeout: null
  select: best
  prune: true
  index_trials: 2
  sample_rows: 20000
tracking:
  enabled: true
  uri: null
  experiment: null
  register: null
executor:
  name: local
  address: null
  workers: null
