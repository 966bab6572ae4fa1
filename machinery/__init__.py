"""Machinery, a durable state-machine and job service."""
