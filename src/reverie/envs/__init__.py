"""Native and hosted environments."""
