"""The ring of experience, its views and its priorities."""
