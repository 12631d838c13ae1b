"""Weights & Biases, as a mirror of the local files. Nothing here may stop or hold up a sweep."""
