"""Where a model goes wrong, worked out from its outputs and hidden states. Nothing here needs torch."""
