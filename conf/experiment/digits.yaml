# @package _global_
# 1,797 handwritten digits of 8 x 8 pixels.
defaults:
  - override /dataset: digits
