"""Logs runs to MLflow from a subprocess, and packages a saved model for MLflow to serve."""
