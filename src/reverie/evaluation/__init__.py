"""Plays and records a policy."""
