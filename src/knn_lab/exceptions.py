"""Exceptions."""


class UserError(ValueError):
    """Invalid input, settings or files. The message names the cause and the fix."""
