"""Which models and versions to serve, from where, and with which settings."""
