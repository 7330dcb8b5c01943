"""Supervised learning of the feature transform under which distances are measured."""
