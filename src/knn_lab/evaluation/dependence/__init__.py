"""Detects rows that depend on one another, so that no split separates them.

A random split puts such rows on both sides, and the test score then measures memory.

identifiers          repeating identifiers, which become `split.group`
serial_correlation   time series, whose date becomes `split.time`
duplicates           copied rows, which set `split.group_duplicates`
inference            combines the three with the user's settings
"""

from knn_lab.evaluation.dependence.inference import SplitInference, SplitSummary

__all__ = ["SplitInference", "SplitSummary"]
