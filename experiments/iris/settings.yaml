name: null
seed: 0
n_jobs: -1
output_dir: null
overwrite: false
refit: train
baselines: true
report: true
dataset:
  builtin: iris
  path: null
  target: null
  test_path: null
  task: auto
  drop: []
  keep: []
  categorical: []
  text: []
  id: null
  weight: null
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
  repeats: null
  outer_folds: 5
  group: null
  group_duplicates: null
  time: null
  gap: 0.0
  splitter: null
  splitter_params: {}
model:
  name: knn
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
  aggregation:
  - mean
  - local_linear
  ridge: auto
  metric:
  - minkowski
  - cosine
  p:
  - 1
  - 2
  target_transform: auto
  projection:
  - none
  - pls
  - additive
  - nca
  - whitened_nca
  - neural
  network:
  - piecewise
  - smooth
  - short
  - fine
  components: 1
  blend:
  - 0.3
  - 0.7
  - 1
  scaling:
  - standard
  - quantile
  - effect
  categories:
  - onehot
  - target
  relevance:
  - none
  - trees
  - nca
  sharpness: 0.5
  selection: 1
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
ensemble:
  max_members: 5
scorer:
  name: auto
  greater_is_better: null
  needs_proba: false
  extra: []
study:
  n_trials: null
  timeout: null
  select: best
  prune: true
  index_trials: 8
  sample_rows: 20000
sampler: {}
pruner: {}
tracking:
  enabled: true
  uri: null
  experiment: null
  register: null
  log_data: false
  tags: {}
executor:
  name: local
  address: null
  workers: null
