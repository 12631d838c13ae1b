"""Training neural networks, and scoring them. `loop` is the place to start reading."""
