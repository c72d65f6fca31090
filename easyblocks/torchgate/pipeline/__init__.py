"""A run: prepare, execute on a backend, finish."""
