"""Settings, rules, and the facts that they depend on."""
