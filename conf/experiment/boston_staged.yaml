# @package _global_
# The classic recipe: standardise, then tune a few settings at a time.
defaults:
  - override /dataset: boston
  - override /search_space: staged
  - override /scorer: half_r2

name: boston_staged
