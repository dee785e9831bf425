"""Using a Ray cluster: joining it, sending it the user's code, and collecting on it."""
