"""Which runs a study wants, what they cost, and whether they can run at all."""
