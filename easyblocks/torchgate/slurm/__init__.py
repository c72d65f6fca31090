"""Spreads one run over the nodes of a Slurm cluster."""
