"""Gymnasium's vector environments, each stepped as one batch."""
