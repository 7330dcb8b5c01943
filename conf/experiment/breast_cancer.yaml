# @package _global_
# 569 tumours, benign or malignant.
defaults:
  - override /dataset: breast_cancer
