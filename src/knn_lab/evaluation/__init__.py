"""Data splits, scorers, confidence intervals, baselines and the grid evaluator."""
