"""Jobs, as machines."""
