"""Data sets of real programs and their execution traces (Nye et al. 2021)."""
