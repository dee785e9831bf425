"""Value agents with a model: Dyna learns from what it imagines, and the planners search with it."""
