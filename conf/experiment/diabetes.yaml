# @package _global_
# Disease progression in 442 patients (regression).
defaults:
  - override /dataset: diabetes
