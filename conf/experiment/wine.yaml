# @package _global_
# 178 wines of three cultivars.
defaults:
  - override /dataset: wine
