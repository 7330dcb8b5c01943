"""The record of a finding that the user should read."""

from typing import NamedTuple


class Diagnostic(NamedTuple):
    """A decision about the data or the run, shown under "Notes".

    Attributes
    ----------
    code : str
        The kind of finding, in snake case, such as ``"identifier_dropped"``.
    column : str or None
        The column that it concerns, if it concerns one.
    message : str
        Complete sentences. They may quote values of the table.
    """

    code: str
    column: str | None
    message: str
