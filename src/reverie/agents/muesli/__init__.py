"""Muesli: a policy gradient, regularised towards a policy that a learned model improves."""
