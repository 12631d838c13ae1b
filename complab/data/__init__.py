"""From tasks to batches: splits, tokens and the order of training."""
