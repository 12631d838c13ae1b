"""Many runs: planning them, placing them on workers, and collecting their rows."""
