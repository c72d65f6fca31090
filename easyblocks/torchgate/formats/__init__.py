"""Results as reports, and from the output of other runners."""
