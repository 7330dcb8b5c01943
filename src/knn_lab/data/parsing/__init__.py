"""Cell parsers, one per column type."""
