"""Experiments: from a table to a committed result directory, or to a model in memory."""
