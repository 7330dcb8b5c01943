# @package _global_
# 150 flowers of three species.
defaults:
  - override /dataset: iris
