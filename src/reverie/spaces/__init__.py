"""What an environment shows and accepts, in one form for every Gymnasium space."""
