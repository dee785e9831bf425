"""Collectors, and the learner that they feed."""
