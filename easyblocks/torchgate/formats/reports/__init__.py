"""One module for each way to show results."""
