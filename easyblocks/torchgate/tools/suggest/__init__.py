"""Turns a run's failures into rules, or into a skip patch."""
