"""Imputation, scaling and encoding, fitted inside a fold and stored as arrays."""
