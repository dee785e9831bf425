"""A run's whole config, resolved once."""
