"""The plots of the HTML report."""
