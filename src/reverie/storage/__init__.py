"""The run folder, and arrays on disk."""
