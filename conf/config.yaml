defaults:
  - dataset: file
  - split: holdout
  - model: knn
  - metric: auto
  - algorithm: auto
  - search_space: default
  - scorer: auto
  - study: default
  - sampler: auto
  - pruner: auto
  - tracking: default
  - executor: local
  - _self_
  - experiment: null

name: null # null: the dataset's name
seed: 0
n_jobs: -1 # -1: all cores
output_dir: null # null: experiments/runs/<name>-<hash of data and config>
overwrite: false # true: replace another dataset's result in output_dir
refit: train # all: refit the model with the test rows too
baselines: true
report: true
