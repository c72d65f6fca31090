"""One test of an earlier run, again."""
