"""Layers, validates and prints the settings that each part declares."""
