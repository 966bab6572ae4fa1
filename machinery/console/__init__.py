"""The web console: pages rendered on the server, each from a bounded read."""
