"""Shows results: as tables in the terminal, and as tables and a chart in the docs."""
