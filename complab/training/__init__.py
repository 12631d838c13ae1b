"""Training neural networks. `module.py` shows one step, and `trainer.py` the Lightning Trainer around it."""
