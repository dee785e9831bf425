"""Many runs: sweeps, tuning and reports."""
