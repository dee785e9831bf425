"""An agent with its frame stack and carry; the loaded policy."""
