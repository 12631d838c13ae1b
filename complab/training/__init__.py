"""Training one run with Lightning, and scoring it."""
