"""The summary of a result and its HTML report."""
