"""Small pure functions on arrays, written for one example."""
