"""What works on plans and results, apart from a run."""
