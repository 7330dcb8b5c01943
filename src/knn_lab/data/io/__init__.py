"""Table readers, one per format."""
