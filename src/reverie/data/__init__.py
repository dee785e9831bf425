"""Logs of past decisions: reading them into episodes, and writing them."""
