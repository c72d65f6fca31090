"""Rules: what is skipped or treated specially, where, and why."""
