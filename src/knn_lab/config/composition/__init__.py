"""Composes config files and overrides into validated settings."""

from knn_lab.config.composition.compose import compose_settings

__all__ = ["compose_settings"]
