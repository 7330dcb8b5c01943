name: null
seed: 0
n_jobs: -1
output_dir: radius
refit: train
baselines: true
report: false
dataset:
  builtin: null
  path: prices.csv
  target: price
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
  name: radius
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
  class_weight: none
  metric: minkowski
  p:
  - 1
  - 1.5
  - 2
  - 2.5
  - 3
  - 4
  - 5
  scaling: standard
  categories: onehot
  target_transform: none
  relevance: none
  sharpness: 0.5
  selection: 1.0
  projection: none
  components: 1.0
  blend: 1.0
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
