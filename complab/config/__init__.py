"""Settings: those of one run, and the experiment files that expand into many."""
