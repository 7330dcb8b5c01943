# @package _global_
# House prices in 506 Boston tracts (regression).
defaults:
  - override /dataset: boston
  - override /scorer: r2
