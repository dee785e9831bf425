"""From an environment's name to the spec or the factory that makes it."""
