"""Where machines are kept: one interface, and a database behind it."""
