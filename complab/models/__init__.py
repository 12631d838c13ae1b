"""Our own LLaMA, and decoding with it."""
