"""The producer and the worker process. Each drives any system through an adapter."""
