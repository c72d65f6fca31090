"""The part of the real tests that ``make test`` runs: on the 2.6.0 wheel with its tree, and on the newest wheel."""

WHEELS = ["2.6.0", "newest"]
WAS_FORKED = "WAS_FORKED = 'torch' in sys.modules"  # a line for the top of a suite
