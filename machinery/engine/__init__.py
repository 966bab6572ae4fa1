"""Runs machines: load, ask the processor, commit, answer. It knows nothing about jobs."""
