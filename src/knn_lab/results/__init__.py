"""Result files, the model format, plots and the report."""
