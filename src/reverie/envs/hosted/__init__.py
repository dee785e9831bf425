"""Gymnasium environments, stepped in Python."""
