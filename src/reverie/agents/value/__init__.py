"""The value agent: DQN to Rainbow, IQN and Munchausen."""
