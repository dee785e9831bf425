"""Layers and torsos."""
