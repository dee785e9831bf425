"""XLA's options, workarounds and private calls."""
