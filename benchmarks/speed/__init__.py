"""complab beside JAX, `torch.compile`, Hugging Face and release 0.2. Run `python -m benchmarks.speed`."""
