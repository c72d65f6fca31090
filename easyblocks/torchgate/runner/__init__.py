"""Runs suites: schedules them, supervises their processes, and writes the journal."""
