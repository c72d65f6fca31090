"""Results from what other runners left behind. Where that cannot give an exact count, the results say why."""
