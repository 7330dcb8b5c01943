"""Checks of training columns and of new rows."""
