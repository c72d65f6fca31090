"""The kinds of project: what there is to run, and what each suite needs."""
