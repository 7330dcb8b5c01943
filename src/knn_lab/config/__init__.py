"""The settings schema, the hyperparameter registry and config composition."""
