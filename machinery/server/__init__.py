"""One node: its settings, and the parts put together."""
