"""What happened in a run, and what it means. Pure."""
